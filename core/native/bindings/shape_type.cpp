// Shape: a tuple, as the Array API wants, that also equals and joins with lists, as Paddle's does.
#include "bindings/types.h"

namespace oarlock {
namespace {

PyTypeObject* shape_type = nullptr;

py::object as_tuple_if_list(PyObject* object) {
  return PyList_Check(object) ? own(PyList_AsTuple(object)) : borrow(object);
}

PyObject* compare(PyObject* self, PyObject* other, int operation) {
  return guarded("Shape", [&] {
    return own(PyTuple_Type.tp_richcompare(self, as_tuple_if_list(other).ptr(), operation));
  });
}

PyObject* join(PyObject* left, PyObject* right) {
  return guarded("Shape", [&] {
    const py::object first = as_tuple_if_list(left);
    const py::object second = as_tuple_if_list(right);
    if (!PyTuple_Check(first.ptr()) || !PyTuple_Check(second.ptr()))
      return borrow(Py_NotImplemented);
    return make_shape(own(PyTuple_Type.tp_as_sequence->sq_concat(first.ptr(), second.ptr())));
  });
}

PyObject* subscript(PyObject* self, PyObject* key) {
  return guarded("Shape", [&] {
    py::object selected = own(PyTuple_Type.tp_as_mapping->mp_subscript(self, key));
    return PySlice_Check(key) ? make_shape(selected) : selected;
  });
}

}  // namespace

PyTypeObject* make_shape_type() {
  shape_type =
      make_type("oarlock.Shape", 0, 0,
                {slot(Py_tp_doc, "A tuple of lengths that also equals and joins with lists."),
                 slot(Py_tp_richcompare, compare), slot(Py_tp_hash, PyTuple_Type.tp_hash),
                 slot(Py_nb_add, join), slot(Py_mp_subscript, subscript)},
                &PyTuple_Type);
  return shape_type;
}

py::object make_shape(py::handle tuple) {
  return own(PyTuple_Type.tp_new(shape_type, py::make_tuple(tuple).ptr(), nullptr));
}

}  // namespace oarlock
