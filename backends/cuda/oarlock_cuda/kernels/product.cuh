// Matrix products of integers, those too small to be worth a call of cuBLAS, and all without it.
#pragma once

#include "epilogue.cuh"
#include "operands.cuh"

namespace oarlock_cuda {

template <class T>
struct Product {
  using Arguments = ProductArguments;
  using Total = If<kIsFloat<T> || kIsSame<T, boolean> || sizeof(T) == 8, Wide<T>, u32>;
  static_assert(kProductTile * kProductTile == kThreads);

  static void run(const Arguments& a) {
    __shared__ Total left[kProductTile][kProductTile], right[kProductTile][kProductTile];
    const auto [band, column_tile] = divide(blockIdx.x, a.column_tiles);
    const auto [batch, row_tile] = divide(band, a.row_tiles);
    const int i = threadIdx.x / kProductTile, j = threadIdx.x % kProductTile;
    const i64 row = row_tile * kProductTile + i, column = column_tile * kProductTile + j;
    const Offsets<3> matrices = locate(a.batch, batch);
    const T* x = static_cast<const T*>(a.x.data) + matrices.of[0];
    const T* y = static_cast<const T*>(a.y.data) + matrices.of[1];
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
    if (row < a.rows && column < a.columns)
      finish<T>(a.epilogue, matrices.of[2] + row, column, total);
  }
};

}  // namespace oarlock_cuda
