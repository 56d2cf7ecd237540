// The short path for `x[key]` where the key holds integer tensors or masks. It serves eager,
// untracked calls on the host, and runs the same ops as oarlock/_ops/indexing/advanced.py, to which
// it leaves all other calls and the wording of errors.
#pragma once

#include "python/interpreter.h"

namespace oarlock {

// Null if the call is left to Python.
py::object try_read_advanced(py::handle tensor, py::handle key);

// False, with nothing written, if the call is left to Python.
bool try_write_advanced(py::handle tensor, py::handle key, py::handle value);

}  // namespace oarlock
