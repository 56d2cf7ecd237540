// Block: the base of context managers that Ctrl-C cannot leave half entered or half left.
//
// CPython raises KeyboardInterrupt only while Python code runs. So a subclass's `_entering` and
// `_leaving` change nothing, and return the changes in a dict: from a context variable to its new
// value, or from a built-in function to its argument. They are then made here, all at once.
//
// Override is the short path of `_base/modes.py` for blocks such as `no_grad`, whose values are
// fixed. It enters Python only to end a block out of turn.
#include "bindings/types.h"
#include "python/hooks.h"

namespace oarlock {
namespace {

// In which the variables of this thread or task have their values.
py::object running_context() {
  if (PyThreadState_Get()->context == nullptr) own(PyContext_CopyCurrent());  // That makes one.
  return borrow(PyThreadState_Get()->context);
}

py::object changes_from(py::handle method) { return call_python(method, running_context()); }

void make_changes(const py::dict& changes) {
  for (const auto& [target, value] : changes) {
    if (PyContextVar_CheckExact(target.ptr())) {
      own(PyContextVar_Set(target.ptr(), value.ptr()));
    } else {
      call_python(target, value);
    }
  }
}

PyObject* enter_block(PyObject* self, PyObject* /*unused*/) {
  return guarded("with", [&] {
    static PyObject* const result_name = PyUnicode_InternFromString("_result");
    static PyObject* const method_name = PyUnicode_InternFromString("_entering");
    py::object result = own(PyObject_GetAttr(self, result_name));
    make_changes(changes_from(own(PyObject_GetAttr(self, method_name))));
    return result;
  });
}

PyObject* exit_block(PyObject* self, PyObject* /*exception*/) {
  return guarded("with", [&] {
    static PyObject* const method_name = PyUnicode_InternFromString("_leaving");
    const py::object leaving = own(PyObject_GetAttr(self, method_name));
    try {
      make_changes(changes_from(leaving));
    } catch (const py::error_already_set&) {  // It was interrupted, and the block must still end.
      make_changes(changes_from(leaving));
      throw;
    }
    return py::none();
  });
}

PyObject* values_name() {
  static PyObject* const name = PyUnicode_InternFromString("_values");
  return name;
}

int init_override(PyObject* self, PyObject* arguments, PyObject* /*named*/) {
  PyObject* values = nullptr;
  if (PyArg_ParseTuple(arguments, "O!", &PyDict_Type, &values) == 0) return -1;
  return PyObject_SetAttr(self, values_name(), values);
}

PyObject* enter_override(PyObject* self, PyObject* /*unused*/) {
  return guarded("with", [&] {
    const py::dict values = own(PyObject_GetAttr(self, values_name()));
    const py::dict before;
    for (const auto& item : values) before[item.first] = value_of(item.first);
    before[hooks.last_entry] = value_of(hooks.last_entry);
    const py::object entry = own(PyTuple_Pack(3, self, before.ptr(), running_context().ptr()));
    own(PyContextVar_Set(hooks.last_entry.ptr(), entry.ptr()));
    make_changes(values);
    return py::none();
  });
}

PyObject* exit_override(PyObject* self, PyObject* const* /*exception*/, Py_ssize_t /*count*/) {
  return guarded("with", [&]() -> py::object {
    const py::object entry = value_of(hooks.last_entry);
    const bool is_in_turn = !entry.is_none() && PyTuple_GET_ITEM(entry.ptr(), 0) == self &&
                            PyTuple_GET_ITEM(entry.ptr(), 2) == running_context().ptr();
    if (!is_in_turn) return own(exit_block(self, nullptr));
    make_changes(borrow(PyTuple_GET_ITEM(entry.ptr(), 1)));
    return py::none();
  });
}

}  // namespace

PyTypeObject* make_override_type() {
  static PyMethodDef methods[] = {
      {"__enter__", enter_override, METH_NOARGS, nullptr},
      {"__exit__", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(exit_override)),
       METH_FASTCALL, nullptr},
      {}};
  return make_type("oarlock._native.Override", 0, Py_TPFLAGS_BASETYPE,
                   {slot(Py_tp_init, init_override), slot(Py_tp_methods, methods)});
}

PyTypeObject* make_block_type() {
  static PyMethodDef methods[] = {{"__enter__", enter_block, METH_NOARGS, nullptr},
                                  {"__exit__", exit_block, METH_VARARGS, nullptr},
                                  {}};
  return make_type("oarlock._native.Block", 0, Py_TPFLAGS_BASETYPE, {slot(Py_tp_methods, methods)});
}

}  // namespace oarlock
