// Settling the values that outlive a trace of `to_static`.
#include "bindings/types.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

// Turns an object into a Tensor that stands for `tensor`, wherever it is referred to. This is what
// assigning to `__class__` does, for two types whose fields differ. The object's type must have
// `__slots__` alone, and enough of them to hold a TensorObject.
void become_tensor(py::handle object, py::handle tensor) {
  Array array = checked_array_of(tensor);
  PyObject* const self = object.ptr();
  PyTypeObject* const type = Py_TYPE(self);
  if (!PyType_IS_GC(type) || !PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) ||
      type->tp_dictoffset != 0 || type->tp_weaklistoffset == 0 ||
      size_t(type->tp_basicsize) < sizeof(TensorObject) ||
      (traced_type != nullptr && type != traced_type)) {
    throw py::type_error("this object cannot become a Tensor");
  }
  type->tp_clear(self);
  PyObject_GC_UnTrack(self);
  auto** const weak_references =
      reinterpret_cast<PyObject**>(reinterpret_cast<char*>(self) + type->tp_weaklistoffset);
  PyObject* const first_reference = std::exchange(*weak_references, nullptr);
  traced_type = type;  // The object's reference to its type is never released.
  Py_INCREF(tensor_type);
  Py_SET_TYPE(self, tensor_type);
  TensorObject& fields = fields_of(self);
  const TensorObject& given = fields_of(tensor);
  initialise(fields, std::move(array));
  fields.weak_references = first_reference;
  fields.node = Py_XNewRef(given.node);
  fields.lod = Py_XNewRef(given.lod);
  fields.root = Py_XNewRef(given.root);
  fields.history = given.history;
  fields.is_view = given.is_view;
  fields.was_traced = true;
}

}  // namespace

void bind_traces(py::module_& module) {
  module.attr("TENSOR_WORDS") = sizeof(TensorObject) / sizeof(PyObject*);
  module.def("become_tensor", become_tensor);
}

}  // namespace oarlock
