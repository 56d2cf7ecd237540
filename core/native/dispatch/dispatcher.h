// The whole life of a call: check, promote, arrange, execute.
#pragma once

#include "ops/arguments.h"

namespace oarlock {

py::object dispatch(const Op& op, const Arguments& arguments);
// As `dispatch`, for the calls that `amp.auto_cast` may change.
py::object dispatch_from_python(const Op& op, const Arguments& arguments);
// The steps of `dispatch`, for those who need only some of them. `infer` reads no data.
void infer(Call& call, const Arguments& arguments);
// As `infer`, but an int64 stays one whatever the device.
void infer_for_any_place(Call& call, const Arguments& arguments);
py::object result_of(Call& call);
// The two steps of `result_of`, for an op with one result that needs a kernel.
void prepare_operands(Call& call);
Array compute(Call& call);

// As `x += y`: the result is written to the first operand, which must be a Tensor.
void dispatch_in_place(const Op& op, const Arguments& arguments);

// Makes all of these `(op, arguments)` calls in place, or none: it returns false unless the kernel
// of each writes straight to its first operand, and is of `backend` if that is not empty. No Python
// code runs between them. Requires that no operand is tracked.
using InPlaceCalls = std::vector<std::pair<const Op*, py::tuple>>;
bool try_in_place(const InPlaceCalls& calls, const std::string& backend);

}  // namespace oarlock
