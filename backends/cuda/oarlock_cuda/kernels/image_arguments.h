// What the kernels that pool, normalise, resample and pad images take. The launch code includes
// this file too. Every tensor is contiguous.
#pragma once

#include "arguments.h"

namespace oarlock_cuda {

// Window `i` runs from `floor(i * stride / scale)` to `ceil((i * stride + size) / scale)`, in the
// padded axis. Only adaptive windows have a scale other than 1.
struct PoolAxis {
  Divisor length, windows;
  Divisor stride, scale;
  i64 size, before;
  i64 counted_begin, counted_end;  // What a mean's divisor counts of a window.
};

struct PoolArguments {
  PoolAxis down, across;
  const void* input;
  void* output;    // For the largest elements, this or `positions` is null.
  i64* positions;  // Of each window's largest element. A mean's gradient has none.
  double divisor;  // In place of each window's size, unless it is 0.
  Lines lines;     // A line is a window, and its lanes form a grid.
  i64 across_bits;
  i64 count;  // The pixels that a gradient has.
};

// A line is the elements that share statistics. It is made of runs, each within one channel.
// Lengths and strides count packs, which hold one element or this many.
constexpr int kChannelPack = 4;

struct ChannelNormArguments {
  Lines lines;
  Divisor run;
  i64 line_stride, run_stride;
  // Run `r` of line `l` is of channel `l % groups * group_size + r * channel_step`.
  Divisor groups;
  i64 group_size, channel_step;

  const void* x;
  const void* y_grad;
  const void* mean;  // Null if the statistics are those of `x`.
  const void* variance;
  const void* weight;
  const void* bias;
  double epsilon;
  void* output;
  void* vectors[2];  // If wanted: the mean and variance, or the gradients of weight and bias.

  void* states;  // As [line][chunk], if there are several chunks.
  bool only_writes_states;
};

struct ResampleArguments {
  const void* input;
  const i64* positions;
  const void* weights;
  void* output;
  i64 count;
  Divisor inner, results;
  i64 length, taps;
  Alarm alarm;
};

constexpr int kPadRank = 6;

struct PadArguments {
  enum Mode : i32 { kConstant, kReflect, kReplicate, kCircular };
  struct Axis {
    Divisor padded;
    i64 length, before;
  };
  const void* input;
  const void* value;
  void* output;
  i64 count;
  Axis axes[kPadRank];  // The innermost first.
  i32 rank;
  Mode mode;
};

}  // namespace oarlock_cuda
