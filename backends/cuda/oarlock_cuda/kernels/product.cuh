// Matrix products of integers, and those too small to be worth a call of cuBLAS.
#pragma once

#include "threads.cuh"

namespace oarlock_cuda {

template <class T>
struct Product {
  using Arguments = ProductArguments;
  using Total = If<kIsFloat<T> || kIsSame<T, boolean> || sizeof(T) == 8, Wide<T>, u32>;
  static_assert(kProductTile * kProductTile == kThreads);

  static const T* matrix_at(const Arguments& a, const Arguments::Matrices& matrices, i64 batch) {
    i64 offset = 0;
#pragma unroll
    for (int axis = 0; axis < kBatchRank - 1; ++axis) {
      const Division parts = divide(batch, a.batch_lengths[axis]);
      offset += parts.remainder * matrices.batch_strides[axis];
      batch = parts.quotient;
    }
    return static_cast<const T*>(matrices.data) + offset +
           batch * matrices.batch_strides[kBatchRank - 1];
  }

  static void run(const Arguments& a) {
    __shared__ Total left[kProductTile][kProductTile], right[kProductTile][kProductTile];
    const auto [band, column_tile] = divide(blockIdx.x, a.column_tiles);
    const auto [batch, row_tile] = divide(band, a.row_tiles);
    const int i = threadIdx.x / kProductTile, j = threadIdx.x % kProductTile;
    const i64 row = row_tile * kProductTile + i, column = column_tile * kProductTile + j;
    const T* x = matrix_at(a, a.x, batch);
    const T* y = matrix_at(a, a.y, batch);
    Total total = 0;
    for (i64 base = 0; base < a.depth; base += kProductTile) {
      left[i][j] = right[i][j] = 0;
      if (row < a.rows && base + j < a.depth) {
        left[i][j] = widen(x[row * a.x.row_stride + (base + j) * a.x.column_stride]);
      }
      if (column < a.columns && base + i < a.depth) {
        right[i][j] = widen(y[(base + i) * a.y.row_stride + column * a.y.column_stride]);
      }
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kProductTile; ++k) total += left[i][k] * right[k][j];
      __syncthreads();
    }
    if (row >= a.rows || column >= a.columns) return;
    if (a.bias != nullptr) total += widen(static_cast<const T*>(a.bias)[column * a.bias_stride]);
    static_cast<T*>(a.output)[(batch * a.rows + row) * a.columns + column] = narrow<T>(total);
  }
};

}  // namespace oarlock_cuda
