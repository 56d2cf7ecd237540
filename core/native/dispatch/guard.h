// Catching kernels that write outside their output, or leave part of it unwritten.
#pragma once

#include "dispatch/kernel.h"

namespace oarlock {

// Set by the conformance kit.
inline bool outputs_are_guarded = false;

// Runs a native kernel into an output that is filled with a pattern and has margins of it.
Array run_guarded(const Kernel& kernel, const Call& call);

}  // namespace oarlock
