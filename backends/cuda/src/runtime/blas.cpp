#include "runtime/blas.h"

#include "runtime/services.h"

namespace oarlock_cuda {
namespace {

struct Blas {
  static constexpr int kFloat32 = 0, kFloat64 = 1, kFloat16 = 2, kBFloat16 = 14;
  static constexpr int kComputeInFloat32 = 68, kComputeInFloat64 = 70;
  static constexpr int kDefaultAlgorithm = -1;
  static constexpr int kNeverSumInHalf = 16;
  static constexpr int kOutOfMemory = 3;

  explicit Blas(void* library) : library(library) {}
  Symbol find(const char* name) const { return {library, name}; }

  void* library;
  int (*create)(Handle* handle) = find("cublasCreate_v2");
  int (*set_stream)(Handle handle, Handle stream) = find("cublasSetStream_v2");
  int (*set_workspace)(Handle handle, void* data, size_t bytes) = find("cublasSetWorkspace_v2");
  int (*set_math_mode)(Handle handle, int mode) = find("cublasSetMathMode");
  const char* (*status_name)(int status) = find("cublasGetStatusName");
  int (*gemm)(Handle handle, int transposes_a, int transposes_b, i64 m, i64 n, i64 k,
              const void* alpha, const void* a, int a_type, i64 lda, const void* b, int b_type,
              i64 ldb, const void* beta, void* c, int c_type, i64 ldc, int compute_type,
              int algorithm) = find("cublasGemmEx_64");
  int (*batched_gemm)(Handle handle, int transposes_a, int transposes_b, i64 m, i64 n, i64 k,
                      const void* alpha, const void* a, int a_type, i64 lda, i64 a_stride,
                      const void* b, int b_type, i64 ldb, i64 b_stride, const void* beta, void* c,
                      int c_type, i64 ldc, i64 c_stride, i64 batch, int compute_type,
                      int algorithm) = find("cublasGemmStridedBatchedEx_64");

  void check(int status) const {
    if (status == 0) return;
    throw Failure(status == kOutOfMemory ? OARLOCK_MEMORY_ERROR : OARLOCK_RUNTIME_ERROR,
                  std::string("cuBLAS gave ") + status_name(status));
  }
};

// Threads that come at once each load it, because none may wait here while it holds the GIL.
const Blas& loaded_blas() {
  static std::atomic<const Blas*> loaded{nullptr};
  if (loaded == nullptr) {
    void* library = dlopen(ask(services.find_library, "cublas").c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Failure(OARLOCK_RUNTIME_ERROR, dlerror());
    loaded = new Blas(library);
  }
  return *loaded;
}

Handle new_handle(const Blas& blas, Gpu& gpu) {
  const size_t workspace = size_t{gpu.architecture >= 90 ? 32U : 4U} << 20;
  Handle handle = nullptr;
  blas.check(blas.create(&handle));
  blas.check(blas.set_stream(handle, gpu.stream));  // First, since it discards the workspace.
  blas.check(blas.set_workspace(handle, gpu.memory->allocate(workspace), workspace));
  blas.check(blas.set_math_mode(handle, Blas::kNeverSumInHalf));
  return handle;
}

int blas_type(OarlockDType dtype) {
  if (dtype.code == OARLOCK_TYPE_BFLOAT) return Blas::kBFloat16;
  return dtype.bits == 16 ? Blas::kFloat16 : dtype.bits == 32 ? Blas::kFloat32 : Blas::kFloat64;
}

}  // namespace

void multiply_with_blas(Gpu& gpu, const BlasProduct& product) {
  static constexpr float kSingles[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  static std::mutex
      locks[kMostGpus];  // One product may be several launches that share the workspace.
  static Handle handles[kMostGpus];

  const Blas& blas = loaded_blas();
  const std::lock_guard lock(locks[gpu.index]);
  Handle& handle = handles[gpu.index];
  if (handle == nullptr) handle = new_handle(blas, gpu);

  const int type = blas_type(product.dtype);
  const bool is_double = type == Blas::kFloat64;
  const int compute_type = is_double ? Blas::kComputeInFloat64 : Blas::kComputeInFloat32;
  const auto factor = [&](int value) -> const void* {
    return is_double ? static_cast<const void*>(kDoubles + value) : kSingles + value;
  };
  // cuBLAS is column-major, so it is asked for the transposed product: y comes first.
  const BlasMatrices& a = product.y;
  const BlasMatrices& b = product.x;
  const i64 m = product.columns;
  const i64 n = product.rows;
  if (product.batch == 1) {
    return blas.check(blas.gemm(handle, a.is_transposed, b.is_transposed, m, n, product.depth,
                                factor(1), a.data, type, a.leading_stride, b.data, type,
                                b.leading_stride, factor(product.accumulates), product.output, type,
                                m, compute_type, Blas::kDefaultAlgorithm));
  }
  blas.check(blas.batched_gemm(handle, a.is_transposed, b.is_transposed, m, n, product.depth,
                               factor(1), a.data, type, a.leading_stride, a.batch_stride, b.data,
                               type, b.leading_stride, b.batch_stride, factor(product.accumulates),
                               product.output, type, m, m * n, product.batch, compute_type,
                               Blas::kDefaultAlgorithm));
}

}  // namespace oarlock_cuda
