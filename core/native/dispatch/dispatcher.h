// The whole life of a call: check, promote, arrange, execute.
#pragma once

#include "ops/arguments.h"

namespace oarlock {

py::object dispatch(const Op& op, const Arguments& arguments);
// As `x += y`: the result is written to the first operand, which must be a Tensor.
void dispatch_in_place(const Op& op, const Arguments& arguments);

}  // namespace oarlock
