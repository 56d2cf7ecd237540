#include "runtime/blas.h"

#include "runtime/blas_library.h"
#include "runtime/services.h"

namespace oarlock_cuda {
namespace {

using Blas = BlasLibrary;

constexpr u32 kLtAlignment = 16;

std::atomic<const Blas*> loaded_blas{nullptr};

// The cuBLAS state of one device.
struct Session {
  void start(const Blas& blas, Gpu& gpu) {
    if (is_started) return;
    workspace_bytes = size_t{gpu.architecture >= 90 ? 32U : 4U} << 20;
    if (workspace == nullptr) workspace = gpu.memory->allocate(workspace_bytes);
    blas.check(blas.create(&handle));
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

  // A device's stream is another one while a graph is being captured.
  void follow(const Blas& blas, Handle wanted) {
    if (stream == wanted) return;
    stream = nullptr;
    blas.check(blas.set_stream(handle, wanted));  // First, since it discards the workspace.
    blas.check(blas.set_workspace(handle, workspace, workspace_bytes));
    stream = wanted;
  }

  std::mutex lock;  // One product may be several launches that share the workspace.
  bool is_started = false;
  Handle handle = nullptr;
  Handle stream = nullptr;
  Handle preference = nullptr;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

Session sessions[kMostGpus];

// A product in cuBLAS's terms. cuBLAS is column-major, so it computes the transpose: y comes first.
struct Gemm {
  Gemm(Gpu& gpu, const BlasProduct& product)
      : blas(*loaded_blas),
        session(sessions[gpu.index]),
        lock(session.lock),
        a(product.y),
        b(product.x),
        m(product.columns),
        n(product.rows),
        k(product.depth),
        type(type_of(product.dtype)),
        compute_type(type == Blas::kFloat64 ? Blas::kComputeInFloat64
                     : type == Blas::kInt8  ? Blas::kComputeInInt32
                                            : Blas::kComputeInFloat32) {
    session.start(blas, gpu);
    session.follow(blas, gpu.stream);
  }

  static int type_of(OarlockDType dtype) {
    if (dtype.code == OARLOCK_TYPE_INT) return Blas::kInt8;
    if (dtype.code == OARLOCK_TYPE_BFLOAT) return Blas::kBFloat16;
    return dtype.bits == 16 ? Blas::kFloat16 : dtype.bits == 32 ? Blas::kFloat32 : Blas::kFloat64;
  }

  int wide_type() const {
    return type == Blas::kInt8 ? Blas::kInt32 : type == Blas::kFloat64 ? type : Blas::kFloat32;
  }

  // 0 or 1, in the type that is computed in.
  const void* factor(int value) const {
    static constexpr float kSingles[] = {0, 1};
    static constexpr double kDoubles[] = {0, 1};
    static constexpr int32_t kIntegers[] = {0, 1};
    if (type == Blas::kInt8) return kIntegers + value;
    return type == Blas::kFloat64 ? static_cast<const void*>(kDoubles + value) : kSingles + value;
  }

  const Blas& blas;
  Session& session;
  std::lock_guard<std::mutex> lock;
  BlasMatrices a, b;
  i64 m, n, k;
  int type, compute_type;
};

bool suits_lt(const BlasProduct& product, const BlasEpilogue& epilogue) {
  uintptr_t bits = 0;
  for (const void* data : {product.x.data, product.y.data, static_cast<const void*>(product.output),
                           epilogue.bias, epilogue.addend})
    bits |= reinterpret_cast<uintptr_t>(data);
  for (const i64 stride :
       {product.x.leading_stride, product.y.leading_stride, product.output_stride}) {
    if (stride > INT32_MAX) return false;
    bits |= stride * product.dtype.bits / 8;
  }
  return bits % kLtAlignment == 0 && product.batch == 1 && product.rows <= INT32_MAX &&
         product.depth <= INT32_MAX;
}

}  // namespace

// Racing threads each load it, because none may block here while it holds the GIL.
bool has_blas() {
  static std::atomic<bool> is_missing{false};
  if (loaded_blas == nullptr && !is_missing) {
    const std::string path = ask(services.find_library, "cublas");
    is_missing = path.empty();
    if (path.empty()) return false;
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Failure(OARLOCK_RUNTIME_ERROR, dlerror());
    loaded_blas = new Blas(library);
  }
  return loaded_blas != nullptr;
}

void multiply_with_blas(Gpu& gpu, const BlasProduct& product) {
  const Gemm gemm(gpu, product);
  const auto& [blas, session, lock, a, b, m, n, k, type, compute_type] = gemm;
  const int output_type = product.has_wide_output ? gemm.wide_type() : type;
  const i64 stride = product.output_stride;
  if (product.batch == 1) {
    return blas.check(blas.gemm(session.handle, a.is_transposed, b.is_transposed, m, n, k,
                                gemm.factor(1), a.data, type, a.leading_stride, b.data, type,
                                b.leading_stride, gemm.factor(0), product.output, output_type,
                                stride, compute_type, Blas::kDefaultAlgorithm));
  }
  blas.check(blas.batched_gemm(session.handle, a.is_transposed, b.is_transposed, m, n, k,
                               gemm.factor(1), a.data, type, a.leading_stride, a.batch_stride,
                               b.data, type, b.leading_stride, b.batch_stride, gemm.factor(0),
                               product.output, output_type, stride, stride * n, product.batch,
                               compute_type, Blas::kDefaultAlgorithm));
}

bool multiply_and_finish(Gpu& gpu, const BlasProduct& product, const BlasEpilogue& epilogue) {
  if (!suits_lt(product, epilogue)) return false;
  using Owned = std::unique_ptr<void, Blas::Destroy>;
  const Gemm gemm(gpu, product);
  const Blas& blas = gemm.blas;
  const Session& session = gemm.session;
  Handle made = nullptr;
  blas.check(blas.create_product(&made, gemm.compute_type, gemm.wide_type()));
  const Owned description(made, blas.destroy_product);
  const auto describe = [&](int attribute, auto value) {
    blas.check(blas.set_product(description.get(), attribute, &value, sizeof value));
  };
  describe(Blas::kTransposesA, int(gemm.a.is_transposed));
  describe(Blas::kTransposesB, int(gemm.b.is_transposed));
  describe(Blas::kEpilogue, epilogue.bias != nullptr ? Blas::kAddsBias : Blas::kPlain);
  if (epilogue.bias != nullptr) describe(Blas::kBias, epilogue.bias);
  const auto layout = [&](const BlasMatrices& matrix, i64 rows, i64 columns) {
    if (matrix.is_transposed) std::swap(rows, columns);
    blas.check(blas.create_layout(&made, gemm.type, rows, columns, matrix.leading_stride));
    return Owned(made, blas.destroy_layout);
  };
  const Owned a = layout(gemm.a, gemm.m, gemm.k);
  const Owned b = layout(gemm.b, gemm.k, gemm.n);
  const Owned c = layout({product.output, false, product.output_stride, 0}, gemm.m, gemm.n);

  Blas::Algorithm algorithm{};
  int found = 0;
  const int status = blas.choose(session.handle, description.get(), a.get(), b.get(), c.get(),
                                 c.get(), session.preference, 1, &algorithm, &found);
  if (status != 0 || found == 0) return false;
  const bool has_addend = epilogue.addend != nullptr;
  blas.check(blas.run_product(
      session.handle, description.get(), gemm.factor(1), gemm.a.data, a.get(), gemm.b.data, b.get(),
      gemm.factor(has_addend), has_addend ? epilogue.addend : product.output, c.get(),
      product.output, c.get(), &algorithm, session.workspace, session.workspace_bytes, gpu.stream));
  return true;
}

}  // namespace oarlock_cuda
