// From Python arguments to a Call.
#pragma once

#include "ops/call.h"
#include "python/scalars.h"
#include "python/tensor_object.h"

namespace oarlock {

// One value for each of an op's parameters, borrowed from the caller.
struct Arguments {
  // Takes a vectorcall's arguments, and fills in defaults.
  Arguments(const Op& op, PyObject* const* values, size_t positional_count, PyObject* keywords);

  // Takes exactly one value for each parameter.
  Arguments(const Op& op, const py::tuple& bound);
  explicit Arguments(SmallVector<PyObject*, 8> bound) : values(std::move(bound)) {}

  py::list as_list() const;

  SmallVector<PyObject*, 8> values;

 private:
  py::object gathered_;
};

// The values, with Python's numbers for NumPy's among the attributes, or null if there are none. A
// composed function does arithmetic on them, which would wrap or round in a narrow NumPy type.
py::object without_numpy_numbers(const Op& op, const Arguments& arguments);

// Each gives a Tensor or a Python scalar for `value`, or null if it is no kind of operand. An array
// or a list has no place of its own, and goes to `device`.
py::object as_foreign_operand(py::handle value, bool allow_lists, const Device& device);
inline py::object as_operand(py::handle value, bool allow_lists, const Device& device) {
  if (is_tensor(value) || scalar_category(value)) return borrow(value.ptr());
  return as_foreign_operand(value, allow_lists, device);
}
[[noreturn]] void refuse_places(const Device& first, const Device& second);
// Checks each argument's type and adds it to the call.
void read_arguments(Call& call, const Arguments& arguments);

}  // namespace oarlock
