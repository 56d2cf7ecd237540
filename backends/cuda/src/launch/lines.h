// Distributing lines of elements among threads and blocks.
#pragma once

#include "launch/table.h"

namespace oarlock_cuda {

struct LineLayout {
  static LineLayout contiguous(const AroundAxis& shape) {
    return {shape, shape.length * shape.inner, shape.inner, 1};
  }

  AroundAxis shape;
  i64 outer_stride, step, inner_stride;
};

// Gives each lane about `per_lane` elements of a line, and each line one chunk.
Lines lines_for(LineLayout layout, int itemsize, int per_lane);
// Cuts lines into chunks, where they are long and too few to fill the device.
void cut_into_chunks(Lines& lines, const Gpu& gpu, int per_lane);

inline i64 blocks_for(const Lines& lines) {
  return ceil_div(lines.count, kThreads >> lines.lane_bits) * lines.chunks;
}

}  // namespace oarlock_cuda
