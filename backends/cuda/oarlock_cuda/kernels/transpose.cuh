// A copy between tensors that are dense along different axes.
#pragma once

#include "threads.cuh"

namespace oarlock_cuda {

// A tile passes through shared memory, so that both its loads and its stores are coalesced.
template <class Bits>
struct Transpose {
  using Arguments = TransposeArguments;
  static constexpr int kRowsAtOnce = kThreads / kTransposeTile;

  static void run(const Arguments& a) {
    // The padding avoids bank conflicts.
    __shared__ Bits
        tile[kTransposeTile][kTransposeTile + (sizeof(Bits) < 4 ? 4 / sizeof(Bits) : 1)];
    const auto [band, column_tile] = divide(blockIdx.x, a.column_tiles);
    auto [batch, row_tile] = divide(band, a.row_tiles);
    const i64 row = row_tile * kTransposeTile, column = column_tile * kTransposeTile;
    const Bits* source = static_cast<const Bits*>(a.source) + row + column * a.column_stride;
    Bits* target = static_cast<Bits*>(a.target) + row * a.row_stride + column;
    for (int axis = 0; axis < a.batch_rank; ++axis) {
      const Division parts = divide(batch, a.batch[axis].length);
      source += parts.remainder * a.batch[axis].source_stride;
      target += parts.remainder * a.batch[axis].target_stride;
      batch = parts.quotient;
    }
    const int rows = int(lesser<i64>(a.rows - row, kTransposeTile));
    const int columns = int(lesser<i64>(a.columns - column, kTransposeTile));
    const int along = threadIdx.x % kTransposeTile, first = threadIdx.x / kTransposeTile;
    source += first * a.column_stride + along;
    target += first * a.row_stride + along;
    Bits loaded[kTransposeTile / kRowsAtOnce] = {};
#pragma unroll
    for (int step = 0; step < kTransposeTile; step += kRowsAtOnce) {
      if (along < rows && first + step < columns)
        loaded[step / kRowsAtOnce] = source[step * a.column_stride];
    }
#pragma unroll
    for (int step = 0; step < kTransposeTile; step += kRowsAtOnce)
      tile[first + step][along] = loaded[step / kRowsAtOnce];
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kTransposeTile; step += kRowsAtOnce) {
      if (along < columns && first + step < rows)
        target[step * a.row_stride] = tile[along][first + step];
    }
  }
};

}  // namespace oarlock_cuda
