// A stand-in for libcublas.so.13: its column-major products, with the checks that it documents.
#include <library_types.h>

#include <algorithm>
#include <cmath>

#include "device.h"
#include "platform.cuh"

namespace {

constexpr int kNotInitialised = 1, kInvalidValue = 7, kNotSupported = 15;
constexpr int kComputeInFloat32 = 68, kComputeInFloat64 = 70;
constexpr int kNeverSumInHalf = 16;

constexpr int kTransposesA = 3, kTransposesB = 4, kEpilogue = 7, kBias = 8, kAddsBias = 4;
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
};

int complain(int status, const char* reason) { return refuse(CUDA_SUCCESS, reason), status; }

struct Matrices {
  int itemsize() const { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }
  char* at(int64_t batch, int64_t row, int64_t column) const {
    if (is_transposed) std::swap(row, column);
    return data + (batch * batch_stride + column * leading + row) * itemsize();
  }

  double read(int64_t batch, int64_t row, int64_t column) const {
    const void* item = at(batch, row, column);
    if (type == CUDA_R_64F) return *static_cast<const double*>(item);
    if (type == CUDA_R_32F) return *static_cast<const float*>(item);
    const unsigned short bits = *static_cast<const unsigned short*>(item);
    return type == CUDA_R_16F ? float16_to_float(bits)
                              : __builtin_bit_cast(float, unsigned(bits) << 16);
  }

  void write(int64_t batch, int64_t row, int64_t column, double value) const {
    void* item = at(batch, row, column);
    if (type == CUDA_R_64F) {
      *static_cast<double*>(item) = value;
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

}  // namespace

extern "C" {

int cublasCreate_v2(Handle** handle) {
  if (context_stack.empty()) return complain(kNotInitialised, "no context is current");
  *handle = new Handle{context_stack.back(), context_stack.back()->streams[0]};
  return 0;
}

int cublasSetStream_v2(Handle* handle, CUstream stream) { return handle->stream = stream, 0; }
int cublasSetMathMode(Handle* handle, int mode) { return handle->math_mode = mode, 0; }
const char* cublasGetStatusName(int) { return "STANDIN_ERROR"; }

int cublasSetWorkspace_v2(Handle* handle, uintptr_t data, size_t bytes) {
  const std::lock_guard lock(standin_lock);
  return data % 256 == 0 && resolve(handle->context, data, bytes)
             ? 0
             : complain(kInvalidValue, "the workspace is unusable");
}

int cublasGemmStridedBatchedEx_64(Handle* handle, int transposes_a, int transposes_b, int64_t m,
                                  int64_t n, int64_t k, const void* alpha, char* a_data, int a_type,
                                  int64_t lda, int64_t a_stride, char* b_data, int b_type,
                                  int64_t ldb, int64_t b_stride, const void* beta, char* c_data,
                                  int c_type, int64_t ldc, int64_t c_stride, int64_t count,
                                  int compute_type, int) {
  const std::lock_guard lock(standin_lock);
  if (context_stack.empty() || context_stack.back() != handle->context)
    return complain(kNotInitialised, "the handle is another context's");
  const bool is_double = a_type == CUDA_R_64F;
  if (b_type != a_type || c_type != a_type ||
      compute_type != (is_double ? kComputeInFloat64 : kComputeInFloat32) ||
      handle->math_mode != kNeverSumInHalf || std::min({m, n, k, count}) < 1) {
    return complain(kNotSupported, "that form of product is not modelled");
  }
  Matrices a{a_data, a_type, transposes_a != 0, lda, a_stride};
  Matrices b{b_data, b_type, transposes_b != 0, ldb, b_stride};
  Matrices c{c_data, c_type, false, ldc, c_stride};
  for (const char* problem :
       {a.bind(handle->context, count, m, k), b.bind(handle->context, count, k, n),
        c.bind(handle->context, count, m, n)}) {
    if (problem != nullptr) return complain(kInvalidValue, problem);
  }
  const auto factor = [&](const void* value) {
    return is_double ? *static_cast<const double*>(value) : *static_cast<const float*>(value);
  };
  handle->stream->tasks.push_back([=, scale = factor(alpha), kept = factor(beta)] {
    std::vector<double> left(m * k), right(k);
    for (int64_t batch = 0; batch < count; ++batch) {
      for (int64_t i = 0; i < m * k; ++i) left[i] = a.read(batch, i / k, i % k);
      for (int64_t column = 0; column < n; ++column) {
        for (int64_t i = 0; i < k; ++i) right[i] = b.read(batch, i, column);
        for (int64_t row = 0; row < m; ++row) {
          double total = 0;
          for (int64_t i = 0; i < k; ++i) total += left[row * k + i] * right[i];
          c.write(batch, row, column,
                  scale * total + (kept != 0 ? kept * c.read(batch, row, column) : 0));
        }
      }
    }
  });
  return 0;
}

// Of cuBLASLt, only a product with a bias is modelled.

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

int cublasLtMatmul(Handle* handle, Attributes* product, const void* alpha, char* a,
                   Layout* a_layout, char* b, Layout* b_layout, const void*, char*, Layout*,
                   char* d, Layout* d_layout, const uint64_t* alignment, void*, size_t,
                   CUstream stream) {
  const std::lock_guard lock(standin_lock);
  Attributes& given = *product;
  const int64_t m = d_layout->rows, n = d_layout->columns;
  const auto shape_of = [&](const Layout* layout, int attribute) {
    return given[attribute] ? std::pair(layout->columns, layout->rows)
                            : std::pair(layout->rows, layout->columns);
  };
  const int64_t k = shape_of(a_layout, kTransposesA).second;
  if (shape_of(a_layout, kTransposesA).first != m ||
      shape_of(b_layout, kTransposesB) != std::pair(k, n)) {
    return complain(kInvalidValue, "the matrices do not fit together");
  }
  if ((uintptr_t(a) | uintptr_t(b) | uintptr_t(d) | given[kBias]) % *alignment != 0)
    return complain(kInvalidValue, "a matrix is misaligned");
  if (given[kEpilogue] != kAddsBias || stream != handle->stream)
    return complain(kNotSupported, "that form of product is not modelled");
  Matrices bias{reinterpret_cast<char*>(given[kBias]), d_layout->type, false, m, 0};
  Matrices output{d, d_layout->type, false, d_layout->leading, 0};
  for (const char* problem :
       {bias.bind(handle->context, 1, m, 1), output.bind(handle->context, 1, m, n)}) {
    if (problem != nullptr) return complain(kInvalidValue, problem);
  }
  stream->tasks.push_back([=] {
    for (int64_t i = 0; i < m * n; ++i) output.write(0, i % m, i / m, bias.read(0, i % m, 0));
  });
  return cublasGemmStridedBatchedEx_64(handle, given[kTransposesA], given[kTransposesB], m, n, k,
                                       alpha, a, a_layout->type, a_layout->leading, 0, b,
                                       b_layout->type, b_layout->leading, 0, alpha, d,
                                       d_layout->type, d_layout->leading, 0, 1, given[0], 0);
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
