// Finding the data that Winograd's method would spoil. Its rounding errors are relative to the
// largest pixel of a tile and the largest weight of a filter, in windows that hold neither too.
#pragma once

#include "images/bands.h"

namespace oarlock_cpu {

struct WeightSizes {
  const float* of_channels;  // The largest weight of each, group by group. Null if memory ran out.
  bool has_outliers;         // Whether some filter has weights that dwarf its others.
};

WeightSizes measure_weights(const OarlockCall* call, const Convolution& shape);

// Whether some `tile` by `tile` windows of a band hold a pixel that dwarfs all of one of them.
// `planes` and `weights` are those of one group's channels, and `sizes` has room for the rows read.
bool has_outlying_pixels(const float* planes, const float* weights, const Convolution& shape,
                         Band band, int64_t tile, float* sizes);

// The rows of the image that a band's windows cover.
struct RowsRead {
  RowsRead(const Slide& down, Band band);
  int64_t top;
  int64_t bottom;
};

// The same test, given the largest term of each pixel of those rows.
bool has_outlying_sizes(const float* sizes, const Convolution& shape, Band band, int64_t tile);

}  // namespace oarlock_cpu
