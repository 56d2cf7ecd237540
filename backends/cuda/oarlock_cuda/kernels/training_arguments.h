// What the kernels of losses, gradients and optimizers take. The launch code includes this file
// too. Every tensor is contiguous.
#pragma once

#include "arguments.h"

namespace oarlock_cuda {

// A line is a row along the last axis. Each kernel reads those of the operands that its op has.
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

// The output may be one of the inputs.
struct UpdateArguments {
  const void* inputs[3];
  void* output;
  i64 count;
  double factors[3];
  bool is_packed;
};

}  // namespace oarlock_cuda
