#include "runtime/blas.h"

#include "runtime/blas_library.h"
#include "runtime/services.h"

namespace oarlock_cuda {
namespace {

using Blas = BlasLibrary;

constexpr u32 kLtAlignment = 16;

// Racing threads each load it, because none may block here while it holds the GIL.
const Blas& loaded_blas() {
  static std::atomic<const Blas*> loaded{nullptr};
  if (loaded == nullptr) {
    void* library = dlopen(ask(services.find_library, "cublas").c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Failure(OARLOCK_RUNTIME_ERROR, dlerror());
    loaded = new Blas(library);
  }
  return *loaded;
}

// The cuBLAS state of one device.
struct Session {
  void start(const Blas& blas, Gpu& gpu) {
    if (is_started) return;
    workspace_bytes = size_t{gpu.architecture >= 90 ? 32U : 4U} << 20;
    if (workspace == nullptr) workspace = gpu.memory->allocate(workspace_bytes);
    blas.check(blas.create(&handle));
    blas.check(blas.set_stream(handle, gpu.stream));  // First, since it discards the workspace.
    blas.check(blas.set_workspace(handle, workspace, workspace_bytes));
    blas.check(blas.set_math_mode(handle, Blas::kNeverSumInHalf));
    blas.check(blas.create_preference(&preference));
    const auto prefer = [&](int attribute, auto value) {
      blas.check(blas.set_preference(preference, attribute, &value, sizeof value));
    };
    prefer(Blas::kWorkspaceBytes, workspace_bytes);
    prefer(Blas::kSumSchemes, Blas::kSumsInComputeType);
    for (int matrix = Blas::kFirstAlignment; matrix <= Blas::kLastAlignment; ++matrix)
      prefer(matrix, kLtAlignment);
    is_started = true;
  }

  std::mutex lock;  // One product may be several launches that share the workspace.
  bool is_started = false;
  Handle handle = nullptr;
  Handle preference = nullptr;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

Session sessions[kMostGpus];

// A product in cuBLAS's terms. cuBLAS is column-major, so it computes the transpose: y comes first.
struct Gemm {
  Gemm(Gpu& gpu, const BlasProduct& product)
      : blas(loaded_blas()),
        session(sessions[gpu.index]),
        lock(session.lock),
        a(product.y),
        b(product.x),
        m(product.columns),
        n(product.rows),
        k(product.depth),
        type(type_of(product.dtype)),
        compute_type(type == Blas::kFloat64 ? Blas::kComputeInFloat64 : Blas::kComputeInFloat32) {
    session.start(blas, gpu);
  }

  static int type_of(OarlockDType dtype) {
    if (dtype.code == OARLOCK_TYPE_BFLOAT) return Blas::kBFloat16;
    return dtype.bits == 16 ? Blas::kFloat16 : dtype.bits == 32 ? Blas::kFloat32 : Blas::kFloat64;
  }

  // 0 or 1, in the type that is computed in.
  const void* factor(int value) const {
    static constexpr float kSingles[] = {0, 1};
    static constexpr double kDoubles[] = {0, 1};
    return type == Blas::kFloat64 ? static_cast<const void*>(kDoubles + value) : kSingles + value;
  }

  const Blas& blas;
  Session& session;
  std::lock_guard<std::mutex> lock;
  BlasMatrices a, b;
  i64 m, n, k;
  int type, compute_type;
};

bool suits_lt(const BlasProduct& product, const void* bias) {
  uintptr_t bits = 0;
  for (const void* data : {product.x.data, product.y.data, bias})
    bits |= reinterpret_cast<uintptr_t>(data);
  for (const i64 stride : {product.x.leading_stride, product.y.leading_stride, product.columns}) {
    if (stride > INT32_MAX) return false;
    bits |= stride * product.dtype.bits / 8;
  }
  return bits % kLtAlignment == 0 && product.batch == 1 && product.rows <= INT32_MAX &&
         product.depth <= INT32_MAX;
}

}  // namespace

void multiply_with_blas(Gpu& gpu, const BlasProduct& product, bool accumulates) {
  const Gemm gemm(gpu, product);
  const auto& [blas, session, lock, a, b, m, n, k, type, compute_type] = gemm;
  if (product.batch == 1) {
    return blas.check(blas.gemm(session.handle, a.is_transposed, b.is_transposed, m, n, k,
                                gemm.factor(1), a.data, type, a.leading_stride, b.data, type,
                                b.leading_stride, gemm.factor(accumulates), product.output, type, m,
                                compute_type, Blas::kDefaultAlgorithm));
  }
  blas.check(blas.batched_gemm(session.handle, a.is_transposed, b.is_transposed, m, n, k,
                               gemm.factor(1), a.data, type, a.leading_stride, a.batch_stride,
                               b.data, type, b.leading_stride, b.batch_stride,
                               gemm.factor(accumulates), product.output, type, m, m * n,
                               product.batch, compute_type, Blas::kDefaultAlgorithm));
}

bool multiply_and_add_bias(Gpu& gpu, const BlasProduct& product, const void* bias) {
  if (!suits_lt(product, bias)) return false;
  using Owned = std::unique_ptr<void, Blas::Destroy>;
  const Gemm gemm(gpu, product);
  const Blas& blas = gemm.blas;
  const Session& session = gemm.session;
  Handle made = nullptr;
  blas.check(blas.create_product(&made, gemm.compute_type,
                                 gemm.type == Blas::kFloat64 ? gemm.type : Blas::kFloat32));
  const Owned description(made, blas.destroy_product);
  const auto describe = [&](int attribute, auto value) {
    blas.check(blas.set_product(description.get(), attribute, &value, sizeof value));
  };
  describe(Blas::kTransposesA, int(gemm.a.is_transposed));
  describe(Blas::kTransposesB, int(gemm.b.is_transposed));
  describe(Blas::kEpilogue, Blas::kAddsBias);
  describe(Blas::kBias, bias);
  const auto layout = [&](const BlasMatrices& matrix, i64 rows, i64 columns) {
    if (matrix.is_transposed) std::swap(rows, columns);
    blas.check(blas.create_layout(&made, gemm.type, rows, columns, matrix.leading_stride));
    return Owned(made, blas.destroy_layout);
  };
  const Owned a = layout(gemm.a, gemm.m, gemm.k);
  const Owned b = layout(gemm.b, gemm.k, gemm.n);
  const Owned c = layout({product.output, false, gemm.m, 0}, gemm.m, gemm.n);

  Blas::Algorithm algorithm{};
  int found = 0;
  const int status = blas.choose(session.handle, description.get(), a.get(), b.get(), c.get(),
                                 c.get(), session.preference, 1, &algorithm, &found);
  if (status != 0 || found == 0) return false;
  blas.check(blas.run_product(session.handle, description.get(), gemm.factor(1), gemm.a.data,
                              a.get(), gemm.b.data, b.get(), gemm.factor(0), product.output,
                              c.get(), product.output, c.get(), &algorithm, session.workspace,
                              session.workspace_bytes, gpu.stream));
  return true;
}

}  // namespace oarlock_cuda
