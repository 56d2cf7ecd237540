// Op: a vectorcall object that serves as a function and as a method of Tensor.

#include "bindings/types.h"
#include "dispatch/dispatcher.h"

namespace oarlock {
namespace {

PyTypeObject* op_type = nullptr;

PyObject* call_op(PyObject* self, PyObject* const* values, size_t count, PyObject* keywords) {
  const Op& op = op_of(self);
  return guarded(op.name.c_str(), [&] {
    return dispatch_from_python(op, Arguments(op, values, PyVectorcall_NARGS(count), keywords));
  });
}

PyObject* bind_method(PyObject* self, PyObject* instance, PyObject* /*type*/) {
  return instance == nullptr || instance == Py_None ? Py_NewRef(self)
                                                    : PyMethod_New(self, instance);
}

PyObject* op_repr(PyObject* self) {
  return PyUnicode_FromFormat("<oarlock op %s>", op_of(self).name.c_str());
}

// Pickled and copied by name, as functions are.
PyObject* reduce_op(PyObject* self, PyObject* /*unused*/) {
  return PyObject_GetAttrString(self, "__qualname__");
}

}  // namespace

PyTypeObject* make_op_type() {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(OpObject, vectorcall), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(OpObject, dict), READONLY, nullptr},
      {}};
  static PyGetSetDef properties[] = {
      {"__dict__", PyObject_GenericGetDict, nullptr, nullptr, nullptr}, {}};
  static PyMethodDef methods[] = {{"__reduce__", reduce_op, METH_NOARGS, nullptr}, {}};
  // The interpreter specialises method calls only for immutable descriptor types.
  op_type = make_type("oarlock._native.Op", sizeof(OpObject),
                      Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR |
                          Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      {slot(Py_tp_call, PyVectorcall_Call), slot(Py_tp_descr_get, bind_method),
                       slot(Py_tp_repr, op_repr), slot(Py_tp_members, members),
                       slot(Py_tp_getset, properties), slot(Py_tp_methods, methods)});
  return op_type;
}

py::object make_op_object(std::unique_ptr<Op> op) {
  py::object object = own(op_type->tp_alloc(op_type, 0));
  op->object = object.inc_ref();
  auto* fields = reinterpret_cast<OpObject*>(object.ptr());
  fields->vectorcall = call_op;
  fields->op = op.release();
  return object;
}

const Op& checked_op_of(py::handle object) {
  if (Py_TYPE(object.ptr()) != op_type)
    fail(ErrorKind::Type, "expected an op, got ", describe(object));
  return op_of(object);
}

}  // namespace oarlock
