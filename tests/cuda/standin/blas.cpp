// A stand-in for libcublas.so.13: its column-major products, with the checks that it documents.
#include <library_types.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "device.h"
#include "platform.cuh"

extern "C" long standin_launches;

namespace {

constexpr int kNotInitialised = 1, kInvalidValue = 7, kNotSupported = 15;
constexpr int kComputeInFloat32 = 68, kComputeInFloat64 = 70, kComputeInInt32 = 72;
constexpr int kNeverSumInHalf = 16;

constexpr int kTransposesA = 3, kTransposesB = 4, kEpilogue = 7, kBias = 8;
constexpr int kPlain = 1, kAddsBias = 4;
constexpr int kWorkspaceBytes = 1, kAlignmentOfA = 5;

using Attributes = std::map<int, uint64_t>;

struct Layout {
  int type;
  int64_t rows, columns, leading;
};

struct Handle {
  CUcontext context;
  CUstream stream;
  int math_mode = 0;
  bool has_workspace = false;
};

int complain(int status, const char* reason) { return refuse(CUDA_SUCCESS, reason), status; }

struct Matrices {
  int itemsize() const {
    if (type == CUDA_R_32F || type == CUDA_R_32I) return 4;
    return type == CUDA_R_64F ? 8 : type == CUDA_R_8I ? 1 : 2;
  }

  char* at(int64_t batch, int64_t row, int64_t column) const {
    if (is_transposed) std::swap(row, column);
    return data + (batch * batch_stride + column * leading + row) * itemsize();
  }

  double read(int64_t batch, int64_t row, int64_t column) const {
    const void* item = at(batch, row, column);
    if (type == CUDA_R_64F) return *static_cast<const double*>(item);
    if (type == CUDA_R_32F) return *static_cast<const float*>(item);
    if (type == CUDA_R_8I) return *static_cast<const int8_t*>(item);
    const unsigned short bits = *static_cast<const unsigned short*>(item);
    return type == CUDA_R_16F ? float16_to_float(bits)
                              : __builtin_bit_cast(float, unsigned(bits) << 16);
  }

  void write(int64_t batch, int64_t row, int64_t column, double value) const {
    void* item = at(batch, row, column);
    if (type == CUDA_R_64F) {
      *static_cast<double*>(item) = value;
    } else if (type == CUDA_R_32I) {
      *static_cast<int32_t*>(item) = int32_t(value);
    } else if (type == CUDA_R_32F) {
      *static_cast<float*>(item) = float(value);
    } else {
      *static_cast<unsigned short*>(item) =
          type == CUDA_R_16F ? float_to_float16(value) : float_to_bfloat16(value);
    }
  }

  // Points `data` at the real bytes. Returns null, or what is wrong.
  const char* bind(CUcontext context, int64_t count, int64_t rows, int64_t columns) {
    if (leading < std::max<int64_t>(1, is_transposed ? columns : rows))
      return "a leading dimension is too small";
    if (batch_stride < 0) return "a batch stride is negative";
    data = resolve(context, reinterpret_cast<uintptr_t>(data),
                   at(count - 1, rows - 1, columns - 1) - data + itemsize());
    return data == nullptr ? "a matrix goes outside this device's memory" : nullptr;
  }

  char* data;
  int type;
  bool is_transposed;
  int64_t leading, batch_stride;
};

// d = alpha * a @ b + beta * c + bias, for each matrix of a batch.
struct Product {
  bool is_modelled(int compute_type) const {
    if (a.type == CUDA_R_8I) {  // Only the form that every GPU has.
      const auto bits =
          uintptr_t(a.data) | uintptr_t(b.data) | a.leading | b.leading | d.leading | m | k;
      return b.type == a.type && d.type == CUDA_R_32I && compute_type == kComputeInInt32 &&
             a.is_transposed && !b.is_transposed && bits % 4 == 0 && std::min({m, n, k}) > 0;
    }
    const bool widens = a.itemsize() == 2 && d.type == CUDA_R_32F;
    return b.type == a.type && c.type == d.type && (d.type == a.type || widens) &&
           compute_type == (a.type == CUDA_R_64F ? kComputeInFloat64 : kComputeInFloat32) &&
           std::min({m, n, k, count}) > 0;
  }

  int queue(const Handle& handle, CUstream stream, int compute_type, const void* alpha,
            const void* beta) {
    CUcontext context = handle.context;
    if (context_stack.empty() || context_stack.back() != context)
      return complain(kNotInitialised, "the handle is another context's");
    if (!is_modelled(compute_type))
      return complain(kNotSupported, "that form of product is not modelled");
    for (const char* problem :
         {a.bind(context, count, m, k), b.bind(context, count, k, n), c.bind(context, count, m, n),
          d.bind(context, count, m, n), bias ? bias->bind(context, 1, m, 1) : nullptr}) {
      if (problem != nullptr) return complain(kInvalidValue, problem);
    }
    const auto factor = [&](const void* value) -> double {
      if (compute_type == kComputeInInt32) return *static_cast<const int32_t*>(value);
      return compute_type == kComputeInFloat64 ? *static_cast<const double*>(value)
                                               : *static_cast<const float*>(value);
    };
    ++standin_launches;
    stream->tasks.push_back(
        [*this, scale = factor(alpha), kept = factor(beta)] { run(scale, kept); });
    return 0;
  }

  void run(double scale, double kept) const {
    std::vector<double> left(m * k), right(k);
    for (int64_t batch = 0; batch < count; ++batch) {
      for (int64_t i = 0; i < m * k; ++i) left[i] = a.read(batch, i / k, i % k);
      for (int64_t column = 0; column < n; ++column) {
        for (int64_t i = 0; i < k; ++i) right[i] = b.read(batch, i, column);
        for (int64_t row = 0; row < m; ++row) {
          double total = 0;
          for (int64_t i = 0; i < k; ++i) total += left[row * k + i] * right[i];
          total = scale * total + (kept != 0 ? kept * c.read(batch, row, column) : 0);
          if (bias) total += bias->read(0, row, 0);
          d.write(batch, row, column, total);
        }
      }
    }
  }

  int64_t m, n, k, count;
  Matrices a, b, c, d;
  std::optional<Matrices> bias = std::nullopt;
};

}  // namespace

extern "C" {

int cublasCreate_v2(Handle** handle) {
  if (context_stack.empty()) return complain(kNotInitialised, "no context is current");
  *handle = new Handle{context_stack.back(), context_stack.back()->streams[0]};
  return 0;
}

int cublasSetStream_v2(Handle* handle, CUstream stream) {
  handle->stream = stream;
  handle->has_workspace = false;
  return 0;
}

int cublasSetMathMode(Handle* handle, int mode) { return handle->math_mode = mode, 0; }
const char* cublasGetStatusName(int) { return "STANDIN_ERROR"; }

int cublasSetWorkspace_v2(Handle* handle, uintptr_t data, size_t bytes) {
  const std::lock_guard lock(standin_lock);
  handle->has_workspace = data % 256 == 0 && resolve(handle->context, data, bytes);
  return handle->has_workspace ? 0 : complain(kInvalidValue, "the workspace is unusable");
}

int cublasGemmStridedBatchedEx_64(Handle* handle, int transposes_a, int transposes_b, int64_t m,
                                  int64_t n, int64_t k, const void* alpha, char* a, int a_type,
                                  int64_t lda, int64_t a_stride, char* b, int b_type, int64_t ldb,
                                  int64_t b_stride, const void* beta, char* c, int c_type,
                                  int64_t ldc, int64_t c_stride, int64_t count, int compute_type,
                                  int) {
  const std::lock_guard lock(standin_lock);
  // It would allocate one of its own, which a captured graph cannot rely on.
  if (!handle->has_workspace) return complain(kNotSupported, "the handle has no workspace");
  if (handle->math_mode != kNeverSumInHalf) return complain(kNotSupported, "it may sum in half");
  const Matrices output{c, c_type, false, ldc, c_stride};
  Product product{m,
                  n,
                  k,
                  count,
                  {a, a_type, transposes_a != 0, lda, a_stride},
                  {b, b_type, transposes_b != 0, ldb, b_stride},
                  output,
                  output};
  return product.queue(*handle, handle->stream, compute_type, alpha, beta);
}

// Of cuBLASLt's epilogues, only the bias is modelled.

int cublasLtMatmulDescCreate(Attributes** product, int compute_type, int scale_type) {
  const bool fits = scale_type == (compute_type == kComputeInFloat64 ? CUDA_R_64F : CUDA_R_32F);
  return *product = new Attributes{{0, compute_type}}, fits ? 0 : kInvalidValue;
}

int cublasLtMatmulPreferenceCreate(Attributes** preference) {
  return *preference = new Attributes, 0;
}
int cublasLtMatmulDescDestroy(Attributes* product) { return delete product, 0; }
int cublasLtMatrixLayoutDestroy(Layout* layout) { return delete layout, 0; }

int cublasLtMatmulDescSetAttribute(Attributes* product, int attribute, const void* value,
                                   size_t bytes) {
  return memcpy(&(*product)[attribute], value, bytes),
         bytes == (attribute == kBias ? 8 : 4) ? 0 : kInvalidValue;
}

int cublasLtMatmulPreferenceSetAttribute(Attributes* preference, int attribute, const void* value,
                                         size_t bytes) {
  return memcpy(&(*preference)[attribute], value, bytes),
         bytes == (attribute == kWorkspaceBytes ? 8 : 4) ? 0 : kInvalidValue;
}

int cublasLtMatrixLayoutCreate(Layout** layout, int type, int64_t rows, int64_t columns,
                               int64_t leading) {
  return *layout = new Layout{type, rows, columns, leading}, 0;
}

// The algorithm that it gives is the alignment that it was promised.
int cublasLtMatmulAlgoGetHeuristic(Handle*, Attributes*, Layout*, Layout*, Layout*, Layout*,
                                   Attributes* preference, int, uint64_t* algorithm, int* found) {
  *algorithm = preference->count(kAlignmentOfA) ? preference->at(kAlignmentOfA) : 256;
  return *found = 1, 0;
}

int cublasLtMatmul(Handle* handle, Attributes* description, const void* alpha, char* a,
                   Layout* a_layout, char* b, Layout* b_layout, const void* beta, char* c,
                   Layout* c_layout, char* d, Layout* d_layout, const uint64_t* alignment, void*,
                   size_t, CUstream stream) {
  const std::lock_guard lock(standin_lock);
  Attributes& given = *description;
  const int64_t m = d_layout->rows, n = d_layout->columns;
  const auto shape_of = [&](const Layout* layout, int attribute) {
    return given[attribute] ? std::pair(layout->columns, layout->rows)
                            : std::pair(layout->rows, layout->columns);
  };
  const int64_t k = shape_of(a_layout, kTransposesA).second;
  if (shape_of(a_layout, kTransposesA).first != m ||
      shape_of(b_layout, kTransposesB) != std::pair(k, n) || c_layout->rows != m ||
      c_layout->columns != n) {
    return complain(kInvalidValue, "the matrices do not fit together");
  }
  if ((uintptr_t(a) | uintptr_t(b) | uintptr_t(c) | uintptr_t(d) | given[kBias]) % *alignment != 0)
    return complain(kInvalidValue, "a matrix is misaligned");
  const uint64_t epilogue = given[kEpilogue];
  if (epilogue != kPlain && epilogue != kAddsBias)
    return complain(kNotSupported, "that epilogue is not modelled");
  const auto matrix = [](char* data, const Layout* layout, bool is_transposed = false) {
    return Matrices{data, layout->type, is_transposed, layout->leading, 0};
  };
  Product product{m,
                  n,
                  k,
                  1,
                  matrix(a, a_layout, given[kTransposesA]),
                  matrix(b, b_layout, given[kTransposesB]),
                  matrix(c, c_layout),
                  matrix(d, d_layout)};
  if (epilogue == kAddsBias)
    product.bias = {reinterpret_cast<char*>(given[kBias]), d_layout->type, false, m, 0};
  return product.queue(*handle, stream, given[0], alpha, beta);
}

int cublasGemmEx_64(Handle* handle, int transposes_a, int transposes_b, int64_t m, int64_t n,
                    int64_t k, const void* alpha, char* a, int a_type, int64_t lda, char* b,
                    int b_type, int64_t ldb, const void* beta, char* c, int c_type, int64_t ldc,
                    int compute_type, int algorithm) {
  return cublasGemmStridedBatchedEx_64(handle, transposes_a, transposes_b, m, n, k, alpha, a,
                                       a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0,
                                       1, compute_type, algorithm);
}
}
