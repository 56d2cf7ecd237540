#include "python/hooks.h"

#include <map>

namespace oarlock {

void set_hooks(const py::kwargs& values) {
  const std::map<std::string_view, py::handle*> slots = {
      {"dtypes", &hooks.dtypes},
      {"dtype_codes", &hooks.dtype_codes},
      {"as_dtype", &hooks.as_dtype},
      {"numpy_dtype", &hooks.numpy_dtype},
      {"as_device", &hooks.as_device},
      {"scoped_place", &hooks.scoped_place},
      {"as_operand", &hooks.as_operand},
      {"dispatch_state", &hooks.dispatch_state},
      {"route", &hooks.route},
      {"choose", &hooks.choose},
      {"mover", &hooks.mover},
      {"leave_device", &hooks.leave_device},
      {"record", &hooks.record},
      {"clone", &hooks.clone},
      {"astype", &hooks.astype},
      {"take", &hooks.take},
      {"index_copy", &hooks.index_copy},
      {"where", &hooks.where},
      {"true_positions", &hooks.true_positions},
      {"read_advanced", &hooks.read_advanced},
      {"write_advanced", &hooks.write_advanced},
      {"asarray", &hooks.asarray},
      {"open_blocks", &hooks.open_blocks},
      {"runs_eagerly", &hooks.runs_eagerly},
      {"precision", &hooks.precision},
      {"trace", &hooks.trace},
      {"record_call", &hooks.record_call},
      {"record_index", &hooks.record_index},
      {"gradients_enabled", &hooks.gradients_enabled},
      {"track_op", &hooks.track_op},
      {"track_index", &hooks.track_index},
      {"track_write", &hooks.track_write},
      {"track_in_place", &hooks.track_in_place}};
  for (const auto& [name, slot] : slots) {
    if (!values.contains(py::str(name))) fail(ErrorKind::Type, "the hook ", name, " is not set");
    *slot = py::object(values[py::str(name)]).release();
  }
  if (values.size() != slots.size()) fail(ErrorKind::Type, "one of the hooks is unknown");
}

DType parse_dtype(py::handle spelling, const char* op) {
  PyObject* position = PyDict_GetItemWithError(hooks.dtype_codes.ptr(), spelling.ptr());
  if (position == nullptr) {
    PyErr_Clear();  // It may be unhashable, which `as_dtype` reports better.
    return parse_dtype(call_python(hooks.as_dtype, spelling, py::str(op)), op);
  }
  return DType(PyLong_AsLong(position));
}

}  // namespace oarlock
