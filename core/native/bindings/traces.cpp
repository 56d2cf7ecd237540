// What `to_static` needs of the runtime: telling whether a trace still holds, and settling the
// values that outlive it.
#include <algorithm>
#include <functional>
#include <string_view>

#include "bindings/types.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

template <class Take>
void for_each_word_of_form(py::handle tensor, bool has_lengths, Take take) {
  const Array& array = checked_array_of(tensor);
  take(int64_t(array.rank() << 16 | code(array.dtype) << 1 | is_tracked(tensor)));
  take(reinterpret_cast<intptr_t>(&array.storage.device()));
  if (has_lengths) std::for_each(array.shape.begin(), array.shape.end(), take);
}

// Equal for lists of tensors that a trace could not tell apart.
py::bytes signature_of_tensors(const py::list& tensors, bool has_lengths) {
  std::vector<int64_t> words;
  words.reserve(8 * tensors.size());
  for (const py::handle tensor : tensors) {
    for_each_word_of_form(tensor, has_lengths, [&](int64_t word) { words.push_back(word); });
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)};
}

// A hash of Python values: numbers, strings and the built-in containers by their contents, and
// all else by address. The caller must know that those objects are still alive.
class Fingerprint {
 public:
  Fingerprint(PyTypeObject* traced, py::handle arguments)
      : traced_(traced), arguments_(arguments) {}

  // `value` is null if there is none.
  uint64_t of(PyObject* value, const void* seed) {
    state_ = 1;
    mix(reinterpret_cast<uintptr_t>(seed));
    if (value != nullptr) add(value);
    return state_;
  }

 private:
  static constexpr size_t kMostDepth = 500;

  void mix(uint64_t word) {
    state_ = (state_ ^ word) * 0x9e3779b97f4a7c15;
    state_ ^= state_ >> 29;
  }

  void add(PyObject* value) {
    PyTypeObject* const type = Py_TYPE(value);
    if (type == tensor_type) return add_tensor(value);
    if (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) && PyType_IsSubtype(type, traced_) != 0) {
      return mix(0);
    }
    mix(reinterpret_cast<uintptr_t>(type));
    if (type == &PyUnicode_Type || type == &PyBytes_Type) return mix(PyObject_Hash(value));
    if (type == &PyLong_Type) return add_int(value);
    if (type == &PyFloat_Type) return add_bytes(PyFloat_AS_DOUBLE(value));
    if (type == &PyComplex_Type) return add_bytes(PyComplex_AsCComplex(value));
    if (type == &PyMethod_Type) {  // It is bound anew each time that it is looked up.
      add(PyMethod_GET_FUNCTION(value));
      return add(PyMethod_GET_SELF(value));
    }
    if (type == &PyMemoryView_Type) return add_memory(*PyMemoryView_GET_BUFFER(value));
    add_position(value);
    if (type == &PyList_Type || type == &PyTuple_Type || type == &PyDict_Type) {
      return add_container(value);
    }
    mix(reinterpret_cast<uintptr_t>(value));
  }

  template <class Plain>
  void add_bytes(const Plain& plain) {
    mix(std::hash<std::string_view>()({reinterpret_cast<const char*>(&plain), sizeof plain}));
  }

  void add_memory(const Py_buffer& buffer) {
    if (PyBuffer_IsContiguous(&buffer, 'A') == 0) return;
    mix(std::hash<std::string_view>()({static_cast<const char*>(buffer.buf), size_t(buffer.len)}));
  }

  void add_int(PyObject* value) {
    int overflow = 0;
    mix(PyLong_AsLongLongAndOverflow(value, &overflow));
    if (overflow != 0) mix(PyObject_Hash(value) * overflow);
  }

  // A function may ask a tensor for its form, and never compute with it.
  void add_tensor(PyObject* tensor) {
    if (arguments_.is_none()) return mix(0);
    mix(reinterpret_cast<uintptr_t>(tensor));
    add_position(tensor);
    for_each_word_of_form(tensor, true, [&](int64_t word) { mix(word); });
  }

  // Whether the call has this very object among its arguments, and where.
  void add_position(PyObject* value) {
    if (arguments_.is_none()) return;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(arguments_.ptr()); ++i) {
      if (PyList_GET_ITEM(arguments_.ptr(), i) == value) mix(i);
    }
  }

  // Runs no Python code, so nothing can change the container meanwhile.
  void add_container(PyObject* container) {
    if (open_.size() == kMostDepth) return;
    if (std::find(open_.begin(), open_.end(), container) != open_.end()) return;
    open_.push_back(container);
    if (PyDict_Check(container)) {
      mix(PyDict_GET_SIZE(container));
      PyObject *key = nullptr, *item = nullptr;
      for (Py_ssize_t position = 0; PyDict_Next(container, &position, &key, &item) != 0;) {
        add(key);
        add(item);
      }
    } else {
      const Py_ssize_t count = PySequence_Fast_GET_SIZE(container);
      mix(count);
      for (Py_ssize_t i = 0; i < count; ++i) add(PySequence_Fast_GET_ITEM(container, i));
    }
    open_.pop_back();
  }

  PyTypeObject* traced_;
  py::handle arguments_;
  std::vector<PyObject*> open_;
  uint64_t state_ = 1;
};

// Returns the sum of the probes' fingerprints. Each probe is a function that gives an object, and
// the name of an attribute of that object or a function of it. Objects of the type `traced` are all
// alike, and so are tensors if `arguments` is None rather than a list.
uint64_t fingerprint(const py::list& probes, const py::type& traced, py::handle arguments) {
  if (!arguments.is_none() && !PyList_Check(arguments.ptr())) {
    throw py::type_error("the arguments must be a list or None");
  }
  Fingerprint print(reinterpret_cast<PyTypeObject*>(traced.ptr()), arguments);
  uint64_t sum = 0;
  for (const py::handle probe : probes) {
    if (!PyTuple_Check(probe.ptr()) || PyTuple_GET_SIZE(probe.ptr()) != 2) {
      throw py::type_error("a probe must be a pair");
    }
    PyObject* const reader = PyTuple_GET_ITEM(probe.ptr(), 1);
    const py::object owner = own(PyObject_CallNoArgs(PyTuple_GET_ITEM(probe.ptr(), 0)));
    const auto value = py::reinterpret_steal<py::object>(parked_at_exit([&] {
      if (!PyUnicode_Check(reader)) return PyObject_CallOneArg(reader, owner.ptr());
      return PyType_Check(owner.ptr()) ? PyObject_GetAttr(owner.ptr(), reader)
                                       : PyObject_GenericGetAttr(owner.ptr(), reader);
    }));
    if (!value) {
      if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw py::error_already_set();
      PyErr_Clear();
    }
    sum += print.of(value.ptr(), probe.ptr());
  }
  return sum;
}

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
  module.def("signature", signature_of_tensors);
  module.def("fingerprint", fingerprint);
  module.def("become_tensor", become_tensor);
}

}  // namespace oarlock
