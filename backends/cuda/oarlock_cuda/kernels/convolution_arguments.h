// What the kernels of convolution.cuh take. The launch code includes this file too.
#pragma once

#include "arguments.h"

namespace oarlock_cuda {

// A thread loads this many lines of a tile, or else sums this many rows.
constexpr int kConvolutionRun = 4;

// A Divisor for numbers below 2**31, which takes a third of the instructions.
struct ShortDivisor {
  u32 value, multiplier, shift;
};

// A convolution and its two gradients are each, for every group, the product of a `matrix` and of
// unfolded `images`, whose elements are found as they are needed. Finding them is much of the work,
// so it is done in 32 bits: each tensor has fewer than 2**31 elements, and negative steps wrap.
struct ConvolutionArguments {
  // The product's columns, or the terms of its sums. Both are numbered as (plane, y, x): one as the
  // pixels of a batch, and the other as the taps of a filter. A column and a term meet at the sum
  // of their places in the images, where there is a zero if that is outside.
  struct Axis {
    u32 count;
    ShortDivisor height, width;
    u32 plane_stride, y_stride, x_stride;  // In the output for columns, in the matrix for terms.
    u32 image_stride;                      // From plane to plane.
    u32 top, left;
    u32 y_step, x_step;
  };

  const void* matrix;
  const void* images;
  void* output;
  // Each may be null. The first two have an element for each row.
  const void* scale;
  const void* bias;
  const void* residual;
  // If sums are split into chunks, this is where they go, as [chunk][row][column].
  void* partial_sums;

  // For the kernels that have no tiles.
  Lines lines;
  ShortDivisor column_count;
  // For those that do.
  ShortDivisor row_tiles, column_tiles;
  u32 chunk_length;

  Axis columns, terms;
  ShortDivisor groups, group_rows;
  u32 rows;  // Of all the groups.
  u32 matrix_group_stride, matrix_row_stride;
  u32 image_group_stride, image_height, image_width;
  u32 output_row_stride;

  bool has_relu;
  // Whether neighbouring terms lie closer in memory than neighbouring rows or columns do.
  bool matrix_runs_along_terms, images_run_along_terms;
};

}  // namespace oarlock_cuda
