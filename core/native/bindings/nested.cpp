// The walks of _base/nested.py, which recording and every pass make several times for each node.
// Python is asked only about containers other than plain lists, tuples, slices and dicts.
#include "bindings/types.h"

namespace oarlock {
namespace {

// Raises RecursionError where Python would, as for a list that holds itself.
class Descent {
 public:
  Descent() {
    if (Py_EnterRecursiveCall(" while walking a container") != 0) throw py::error_already_set();
  }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { Py_LeaveRecursiveCall(); }
};

bool is_atom(py::handle value) {
  PyObject* const item = value.ptr();
  return item == Py_None || item == Py_Ellipsis || PyLong_CheckExact(item) || PyBool_Check(item) ||
         PyFloat_CheckExact(item) || PyUnicode_CheckExact(item);
}

bool is_of_kind(py::handle value, py::handle kind) {
  const py::handle type = py::type::handle_of(value);
  if (type.is(kind)) return true;
  const int found = PyObject_IsSubclass(type.ptr(), kind.ptr());
  if (found < 0) throw py::error_already_set();
  return found != 0;
}

// The parts of a plain container, or null. They are a snapshot, since Python code may change it.
py::object plain_parts(py::handle value) {
  PyObject* const item = value.ptr();
  if (PyTuple_CheckExact(item)) return borrow(item);
  if (PyList_CheckExact(item)) return own(PyList_AsTuple(item));
  if (PyDict_CheckExact(item)) return py::tuple(own(PyDict_Values(item)));
  if (!PySlice_Check(item)) return {};
  const auto& slice = *reinterpret_cast<PySliceObject*>(item);
  return own(PyTuple_Pack(3, slice.start, slice.stop, slice.step));
}

void collect(py::handle value, py::handle kind, py::handle parts_of, py::list& found) {
  if (is_of_kind(value, kind)) return found.append(value);
  if (is_atom(value)) return;
  py::object parts = plain_parts(value);
  if (!parts) {
    const py::object named = call_python(parts_of, value);
    if (named.is_none()) return;
    parts = py::tuple(named.attr("values")());
  }
  const Descent descent;
  for (const py::handle part : py::tuple(parts)) collect(part, kind, parts_of, found);
}

py::list leaves(py::handle value, py::handle kind, py::handle parts_of) {
  py::list found;
  collect(value, kind, parts_of, found);
  return found;
}

// `other(value, kind, function)` maps what is neither a leaf nor plain.
py::object mapped(py::handle value, py::handle kind, py::handle function, py::handle other) {
  PyObject* const item = value.ptr();
  if (is_of_kind(value, kind)) return call_python(function, value);
  if (is_atom(value)) return borrow(item);
  const Descent descent;
  if (PyDict_CheckExact(item)) {
    py::dict copy = own(PyDict_Copy(item));
    for (const auto& [key, part] : copy) copy[key] = mapped(part, kind, function, other);
    return copy;
  }
  const py::object parts = plain_parts(value);
  if (!parts) return call_python(other, value, kind, function);
  py::list made;
  for (const py::handle part : py::tuple(parts)) made.append(mapped(part, kind, function, other));
  if (PySlice_Check(item)) return own(PySlice_New(made[0].ptr(), made[1].ptr(), made[2].ptr()));
  return PyList_CheckExact(item) ? py::object(made) : py::tuple(made);
}

// A hashable key for a value: `key_of(leaf)` for each leaf, and `other(item)` for what is not
// plain. Numbers of different types differ in it.
py::object frozen(py::handle value, py::handle kind, py::handle key_of, py::handle other) {
  PyObject* const item = value.ptr();
  const py::handle type = py::type::handle_of(value);
  if (type.is(kind)) return call_python(key_of, value);
  if (is_atom(value) && !PyFloat_Check(item)) return py::make_tuple(type, value);
  const py::object parts = PyDict_CheckExact(item) ? py::object() : plain_parts(value);
  if (!parts) return call_python(other, value);
  const Descent descent;
  py::list key;
  key.append(type);
  for (const py::handle part : py::tuple(parts)) key.append(frozen(part, kind, key_of, other));
  return py::tuple(key);
}

}  // namespace

void bind_nested(py::module_& module) {
  module.def("leaves", leaves);
  module.def("mapped", mapped);
  module.def("frozen", frozen);
}

}  // namespace oarlock
