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
  OarlockDType dtype;  // A real floating-point one.
  i64 batch, rows, columns, depth;
  BlasMatrices x, y;
  void* output;  // C-contiguous.
};

void multiply_with_blas(Gpu& gpu, const BlasProduct& product, bool accumulates);
// Adds a dense row in the same kernel. False, with nothing done, if cuBLASLt has no such kernel.
bool multiply_and_add_bias(Gpu& gpu, const BlasProduct& product, const void* bias);

}  // namespace oarlock_cuda
