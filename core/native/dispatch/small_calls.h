// The commonest calls, which take less time than building a Call for them would.
#pragma once

#include "ops/arguments.h"

namespace oarlock {

// Runs an elementwise op on a few elements of one dtype, if a native kernel on the host takes them
// as they are and nothing watches. Null for any other call, and for any bad one: it only ever does
// what the dispatcher would have done.
py::object try_small_call(const Op& op, const Arguments& arguments);

}  // namespace oarlock
