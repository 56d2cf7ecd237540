#pragma once

#include "python/hooks.h"
#include "python/interpreter.h"
#include "runtime/array.h"

namespace oarlock {

// A raw CPython object: a pybind11 class would cost several times what a small op does.
struct TensorObject {
  PyObject base;
  Array array;
  PyObject* shape;  // Made on first use.
  PyObject* weak_references;
  PyObject* node;         // Its node on the tape. Null if it needs no gradient.
  PyObject* frozen_leaf;  // The leaf that keeps its `grad` while `stop_gradient` is set, or null.
  PyObject* lod;          // Its sequence offsets, or null.
  PyObject* root;         // For a view: the tensor whose gradient a write to it changes, or null.
  PyObject* settings;     // Its name and what optimizers read, or null.
  int64_t history;        // The storage's, when this tensor last knew it; or kDetached.
  bool is_view;
  bool is_parameter;  // Whether a Layer registers it when it is assigned to an attribute.
  bool was_traced;    // Whether it began as an object of `traced_type`, and was allocated as one.
};

inline constexpr int64_t kDetached = -1;

inline PyTypeObject* tensor_type = nullptr;
inline PyTypeObject* traced_type = nullptr;  // See `become_tensor` in bindings/traces.cpp.

inline bool is_tensor(py::handle object) { return Py_TYPE(object.ptr()) == tensor_type; }

// These four require is_tensor(tensor).
inline TensorObject& fields_of(py::handle tensor) {
  return *reinterpret_cast<TensorObject*>(tensor.ptr());
}

inline const Array& array_of(py::handle tensor) { return fields_of(tensor).array; }

// Whether a write through another view has added gradient history that this tensor lacks.
inline bool is_stale(py::handle tensor) {
  const TensorObject& fields = fields_of(tensor);
  return fields.history != fields.array.storage.history() && fields.history != kDetached;
}

// Whether ops on it must be recorded on the tape.
inline bool is_tracked(py::handle tensor) {
  return fields_of(tensor).node != nullptr || is_stale(tensor);
}

inline const Array& checked_array_of(py::handle tensor) {
  if (!is_tensor(tensor)) fail(ErrorKind::Type, "expected a Tensor, got ", describe(tensor));
  return array_of(tensor);
}

inline void initialise(TensorObject& tensor, Array&& array) {
  new (&tensor.array) Array(std::move(array));
  tensor.shape = nullptr;
  tensor.weak_references = nullptr;
  tensor.node = nullptr;
  tensor.frozen_leaf = nullptr;
  tensor.lod = nullptr;
  tensor.root = nullptr;
  tensor.settings = nullptr;
  tensor.is_parameter = false;
  tensor.was_traced = false;
  tensor.history = tensor.array.storage.history();
  tensor.is_view = !tensor.array.storage.is_unique();
}

inline py::object make_tensor(Array&& array) {
  TensorObject* tensor = PyObject_New(TensorObject, tensor_type);
  if (tensor == nullptr) throw py::error_already_set();
  initialise(*tensor, std::move(array));
  return own(&tensor->base);
}

inline py::object make_view(const Array& array) { return make_tensor(Array(array)); }

// Gives a new tensor its root, if it is a view of `source` that gradients can follow.
inline py::object rooted_in(py::handle source, py::object result) {
  if (!is_tensor(source) || !is_tensor(result) || result.is(source)) return result;
  const TensorObject& from = fields_of(source);
  TensorObject& view = fields_of(result);
  if (view.array.storage.is(from.array.storage) && view.array.dtype == from.array.dtype &&
      (!is_tracked(source) || gradients_enabled())) {
    view.root = Py_NewRef(from.root != nullptr ? from.root : source.ptr());
  }
  return result;
}

inline py::tuple to_tuple(const Dims& dims) {
  py::tuple tuple(dims.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, py::int_(dims[i]).release().ptr());
  }
  return tuple;
}

}  // namespace oarlock
