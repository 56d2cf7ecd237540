// What the kernels of rows.cuh take. The launch code includes this file too.
#pragma once

#include "arguments.h"

namespace oarlock_cuda {

// A line is a row along the last axis of contiguous tensors. Each kernel reads those of the
// operands that its op has.
struct RowArguments {
  Lines lines;
  const void* x;
  const void* slopes;  // The gradient of the forward op's result.
  const void* weight;
  const i64* labels;
  void* output;
  i64 ignored_label;
  double epsilon;
  Alarm alarm;
};

}  // namespace oarlock_cuda
