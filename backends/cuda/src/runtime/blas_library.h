// The part of cuBLAS and cuBLASLt that is used. Matrices are column-major.
#pragma once

#include "arguments.h"
#include "runtime/driver.h"

namespace oarlock_cuda {

struct BlasLibrary {
  static constexpr int kOutOfMemory = 3;
  static constexpr int kFloat32 = 0, kFloat64 = 1, kFloat16 = 2, kBFloat16 = 14;
  static constexpr int kInt8 = 3, kInt32 = 10;
  static constexpr int kComputeInFloat32 = 68, kComputeInFloat64 = 70, kComputeInInt32 = 72;
  static constexpr int kDefaultAlgorithm = -1;
  static constexpr int kNeverSumInHalf = 16;
  // The attributes of a cuBLASLt product, and then of a preference, with the values that we give.
  static constexpr int kTransposesA = 3, kTransposesB = 4, kEpilogue = 7, kBias = 8;
  static constexpr int kPlain = 1, kAddsBias = 4;
  static constexpr int kWorkspaceBytes = 1, kSumSchemes = 3, kFirstAlignment = 5,
                       kLastAlignment = 8;
  static constexpr int kSumsInComputeType = 2;

  struct Algorithm {
    u64 opaque[12];
  };

  explicit BlasLibrary(void* library) : library(library) {}
  Symbol find(const char* name) const { return {library, name}; }

  void check(int status) const {
    if (status == 0) return;
    throw Failure(status == kOutOfMemory ? OARLOCK_MEMORY_ERROR : OARLOCK_RUNTIME_ERROR,
                  std::string("cuBLAS gave ") + status_name(status));
  }

  void* library;
  const char* (*status_name)(int status) = find("cublasGetStatusName");
  int (*create)(Handle* handle) = find("cublasCreate_v2");
  int (*set_stream)(Handle handle, Handle stream) = find("cublasSetStream_v2");
  int (*set_workspace)(Handle handle, void* data, size_t bytes) = find("cublasSetWorkspace_v2");
  int (*set_math_mode)(Handle handle, int mode) = find("cublasSetMathMode");
  int (*gemm)(Handle handle, int transposes_a, int transposes_b, i64 m, i64 n, i64 k,
              const void* alpha, const void* a, int a_type, i64 lda, const void* b, int b_type,
              i64 ldb, const void* beta, void* c, int c_type, i64 ldc, int compute_type,
              int algorithm) = find("cublasGemmEx_64");
  int (*batched_gemm)(Handle handle, int transposes_a, int transposes_b, i64 m, i64 n, i64 k,
                      const void* alpha, const void* a, int a_type, i64 lda, i64 a_stride,
                      const void* b, int b_type, i64 ldb, i64 b_stride, const void* beta, void* c,
                      int c_type, i64 ldc, i64 c_stride, i64 batch, int compute_type,
                      int algorithm) = find("cublasGemmStridedBatchedEx_64");

  using Set = int (*)(Handle object, int attribute, const void* value, size_t bytes);
  using Destroy = int (*)(Handle object);
  int (*create_product)(Handle* product, int compute_type,
                        int scale_type) = find("cublasLtMatmulDescCreate");
  Set set_product = find("cublasLtMatmulDescSetAttribute");
  Destroy destroy_product = find("cublasLtMatmulDescDestroy");
  int (*create_layout)(Handle* layout, int type, u64 rows, u64 columns,
                       i64 leading) = find("cublasLtMatrixLayoutCreate");
  Destroy destroy_layout = find("cublasLtMatrixLayoutDestroy");
  int (*create_preference)(Handle* preference) = find("cublasLtMatmulPreferenceCreate");
  Set set_preference = find("cublasLtMatmulPreferenceSetAttribute");
  int (*choose)(Handle handle, Handle product, Handle a, Handle b, Handle c, Handle d,
                Handle preference, int wanted, Algorithm* algorithms,
                int* found) = find("cublasLtMatmulAlgoGetHeuristic");
  int (*run_product)(Handle handle, Handle product, const void* alpha, const void* a,
                     Handle a_layout, const void* b, Handle b_layout, const void* beta,
                     const void* c, Handle c_layout, void* d, Handle d_layout,
                     const Algorithm* algorithm, void* workspace, size_t workspace_bytes,
                     Handle stream) = find("cublasLtMatmul");
};

}  // namespace oarlock_cuda
