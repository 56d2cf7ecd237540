// A fast path for the commonest calls, which take less time than building a Call would.
#pragma once

#include "ops/arguments.h"

namespace oarlock {

// Runs an elementwise op on a few elements of one dtype, if a native host kernel takes them
// unconverted and nothing is recording or profiling. Returns null for any other call, invalid ones
// included, which the dispatcher then handles.
py::object try_small_call(const Op& op, const Arguments& arguments);

}  // namespace oarlock
