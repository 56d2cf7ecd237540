// What the kernels of convolution.cuh take. The launch code includes this file too.
#pragma once

#include "arguments.h"

namespace oarlock_cuda {

// Each thread that loads a tile takes this many lines, and a direct kernel's thread as many
// columns.
constexpr int kConvolutionRun = 4;

// A convolution and its two gradients are each, for every group, the product of a `matrix` and of
// unfolded `images`, whose elements are found as they are needed. Every count is below 2**31.
struct ConvolutionArguments {
  // The product's columns, or the terms of its sums. Both are numbered as (plane, y, x): one as the
  // pixels of a batch, and the other as the taps of a filter. A column and a term meet at the sum
  // of their places in the images, where there is a zero if that is outside.
  struct Axis {
    i64 count;
    Divisor height, width;
    i64 plane_stride, y_stride, x_stride;  // In the output for columns, in the matrix for terms.
    i64 image_stride;                      // From plane to plane.
    i32 top, left;
    i32 y_step, x_step;
  };
  Axis columns, terms;
  Divisor rows, groups;

  const void* matrix;
  i64 matrix_group_stride, matrix_row_stride;
  const void* images;
  i64 image_group_stride;
  i32 image_height, image_width;
  void* output;
  i64 output_row_stride;  // The rows of one group follow those of the last.

  // Each may be null. The first two have an element for each row.
  const void* scale;
  const void* bias;
  const void* residual;

  // If sums are split into chunks, this is where they go, as [chunk][group][row][column].
  void* partial_sums;
  i64 chunk_length;
  Divisor row_tiles, column_tiles;
  Lines lines;    // For the kernels that have no tiles.
  Divisor slots;  // The lines in one row.

  bool has_relu;
  // Whether neighbouring terms lie closer in memory than neighbouring rows or columns do.
  bool matrix_runs_along_terms, images_run_along_terms;
};

}  // namespace oarlock_cuda
