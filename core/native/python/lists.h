// Nested Python lists to arrays and back, so that a script with only those never imports NumPy.
#pragma once

#include <optional>

#include "python/interpreter.h"
#include "runtime/array.h"

namespace oarlock {

// A scalar, or rectangular lists and tuples of them, all of Python's own types. Without `dtype`,
// the default of their widest kind; half precision comes as float64. Anything else, or a value that
// does not fit, gives none. Lists of like tensors on the host come in their own dtype.
std::optional<Array> from_lists(py::handle data, std::optional<DType> dtype);

// Requires host memory, and a dtype other than half precision.
py::object to_lists(Array array);

}  // namespace oarlock
