// Catching kernels that write outside their output, or leave part of it unwritten.
#pragma once

#include "dispatch/kernel.h"

namespace oarlock {

// Set by the conformance kit.
inline bool outputs_are_guarded = false;

// Runs a kernel on outputs that are filled with a pattern and have guard regions.
std::vector<Array> run_guarded(const Kernel& kernel, const Call& call,
                               const std::vector<Result>& results);

}  // namespace oarlock
