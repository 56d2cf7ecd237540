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

PyObject* item(py::handle tuple, Py_ssize_t position) {
  return PyTuple_GET_ITEM(tuple.ptr(), position);
}

// A weak reference to this thread's or task's context, and the list of blocks that are open in it.
// The list is changed in place, since setting a variable costs as much as all the rest of a block.
// So a context that has inherited another's makes its own copy here.
py::object own_stack() {
  py::object stack = value_of(hooks.open_blocks);
  const PyThreadState* thread = PyThreadState_Get();
  if (!stack.is_none() && own(PyObject_CallNoArgs(item(stack, 0))).ptr() == thread->context)
    return stack;
  if (thread->context == nullptr) own(PyContext_CopyCurrent());  // That makes one.
  const py::object entries = stack.is_none() ? py::list() : own(PySequence_List(item(stack, 1)));
  stack = py::make_tuple(own(PyWeakref_NewRef(thread->context, nullptr)), entries);
  own(PyContextVar_Set(hooks.open_blocks.ptr(), stack.ptr()));
  return stack;
}

py::object changes_from(py::handle method) { return call_python(method, own_stack()); }

void make_changes(py::handle changes) {
  PyObject *target = nullptr, *value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(changes.ptr(), &at, &target, &value) != 0;) {
    own(PyContextVar_CheckExact(target) ? PyContextVar_Set(target, value)
                                        : PyObject_CallOneArg(target, value));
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

struct Override {
  PyObject base;
  PyObject* values;  // A dict from context variables to their values within the block.
};

PyObject*& values_of(PyObject* self) { return reinterpret_cast<Override*>(self)->values; }

PyObject* new_override(PyTypeObject* type, PyObject* arguments, PyObject* /*named*/) {
  if (PyTuple_GET_SIZE(arguments) != 1 || !PyDict_CheckExact(item(arguments, 0)))
    return PyErr_Format(PyExc_TypeError, "Override takes one dict");
  PyObject* self = type->tp_alloc(type, 0);
  if (self != nullptr) values_of(self) = Py_NewRef(item(arguments, 0));
  return self;
}

void free_override(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Py_DECREF(values_of(self));
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* enter_override(PyObject* self, PyObject* /*unused*/) {
  return guarded("with", [&] {
    const py::object stack = own_stack();
    const py::object before = own(PyDict_New());
    const py::object entry = own(PyTuple_Pack(3, self, before.ptr(), item(stack, 0)));
    if (PyList_Append(item(stack, 1), entry.ptr()) < 0) throw py::error_already_set();
    PyObject *variable = nullptr, *value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(values_of(self), &at, &variable, &value) != 0;) {
      if (PyDict_SetItem(before.ptr(), variable, value_of(variable).ptr()) < 0)
        throw py::error_already_set();
      own(PyContextVar_Set(variable, value));
    }
    return py::none();
  });
}

PyObject* exit_override(PyObject* self, PyObject* const* /*exception*/, Py_ssize_t /*count*/) {
  return guarded("with", [&]() -> py::object {
    const py::object stack = own_stack();
    PyObject* entries = item(stack, 1);
    const Py_ssize_t last = PyList_GET_SIZE(entries) - 1;
    const py::object entry = last < 0 ? py::object() : borrow(PyList_GET_ITEM(entries, last));
    if (!entry || item(entry, 0) != self || item(entry, 2) != item(stack, 0))
      return own(exit_block(self, nullptr));
    Py_SET_SIZE(entries, last);  // Deleting the item would free the list's memory each time.
    entry.dec_ref();
    make_changes(item(entry, 1));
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
  static PyMemberDef members[] = {
      {"_values", T_OBJECT, offsetof(Override, values), READONLY, nullptr}, {}};
  return make_type("oarlock._native.Override", sizeof(Override), Py_TPFLAGS_BASETYPE,
                   {slot(Py_tp_new, new_override), slot(Py_tp_dealloc, free_override),
                    slot(Py_tp_methods, methods), slot(Py_tp_members, members)});
}

PyTypeObject* make_block_type() {
  static PyMethodDef methods[] = {{"__enter__", enter_block, METH_NOARGS, nullptr},
                                  {"__exit__", exit_block, METH_VARARGS, nullptr},
                                  {}};
  return make_type("oarlock._native.Block", 0, Py_TPFLAGS_BASETYPE, {slot(Py_tp_methods, methods)});
}

}  // namespace oarlock
