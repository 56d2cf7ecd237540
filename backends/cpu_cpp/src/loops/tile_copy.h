#pragma once

#include <cstdint>

namespace oarlock_cpu {

// A matrix of elements of any one size. Strides count elements.
struct Tile {
  const void* data;
  int64_t row_stride;
  int64_t column_stride;
};

inline Tile transposed(Tile tile) { return {tile.data, tile.column_stride, tile.row_stride}; }

// The one strided copy: it gathers, scatters, repeats and transposes. The two must not overlap.
void copy_tile(Tile target, Tile source, int64_t rows, int64_t columns, int itemsize);

}  // namespace oarlock_cpu
