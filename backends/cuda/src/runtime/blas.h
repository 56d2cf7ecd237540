// cuBLAS, which is loaded by the first product that needs it.
#pragma once

#include "runtime/gpu.h"

namespace oarlock_cuda {

// A stack of matrices whose rows, or if it is transposed whose columns, are dense.
struct BlasMatrices {
  const void* data;
  bool is_transposed;
  i64 leading_stride;
  i64 batch_stride;
};

struct BlasProduct {
  OarlockDType dtype;  // A real floating-point one, or int8.
  i64 batch, rows, columns, depth;
  BlasMatrices x, y;
  void* output;  // Its rows are dense, and its matrices lie one below another.
  i64 output_stride = columns;
  bool has_wide_output = false;  // float32 for half precision; int32, which int8 requires.
};

// Makes `sum + bias + addend`, or as much of it as there is.
struct BlasEpilogue {
  bool is_empty() const { return bias == nullptr && addend == nullptr; }

  const void* bias;    // A dense row.
  const void* addend;  // Laid out as the output is.
};

// The first call loads it, or warns that it is missing. The functions below require it.
bool has_blas();
void multiply_with_blas(Gpu& gpu, const BlasProduct& product);
// In one kernel. False, with nothing done, if cuBLASLt has no such kernel.
bool multiply_and_finish(Gpu& gpu, const BlasProduct& product, const BlasEpilogue& epilogue);

}  // namespace oarlock_cuda
