// Tensor's native members. Ops add themselves as methods, and oarlock/_tensor adds the slow
// members.

#include "bindings/types.h"
#include "dispatch/advanced_indexing.h"
#include "dispatch/transfer.h"
#include "ops/arguments.h"
#include "python/numpy.h"
#include "python/places.h"
#include "python/tensor_object.h"
#include "rules/rules.h"
#include "runtime/sealed.h"

namespace oarlock {
namespace {

void deallocate(PyObject* self) {
  TensorObject& tensor = fields_of(self);
  if (tensor.weak_references != nullptr) PyObject_ClearWeakRefs(self);
  Py_XDECREF(tensor.shape);
  Py_XDECREF(tensor.node);
  Py_XDECREF(tensor.frozen_leaf);
  Py_XDECREF(tensor.lod);
  Py_XDECREF(tensor.root);
  Py_XDECREF(tensor.settings);
  tensor.array.~Array();
  if (tensor.was_traced) {
    Py_SET_TYPE(self, traced_type);
    PyObject_GC_Del(self);
  } else {
    PyObject_Free(self);
  }
  Py_DECREF(tensor_type);
}

PyObject* refuse_construction(PyTypeObject* /*type*/, PyObject* /*args*/, PyObject* /*keywords*/) {
  PyErr_SetString(PyExc_TypeError, "make a Tensor with oarlock.to_tensor or oarlock.asarray");
  return nullptr;
}

template <py::object (*Read)(PyObject*)>
PyObject* property(PyObject* self, void* /*closure*/) {
  return guarded("Tensor", [&] { return Read(self); });
}

py::object shape(PyObject* self) {
  TensorObject& tensor = fields_of(self);
  if (tensor.shape == nullptr)
    tensor.shape = make_shape(to_tuple(tensor.array.shape)).release().ptr();
  return borrow(tensor.shape);
}
py::object strides(PyObject* self) { return to_tuple(array_of(self).strides); }
py::object ndim(PyObject* self) { return py::int_(array_of(self).rank()); }
py::object size(PyObject* self) { return py::int_(array_of(self).size()); }
py::object dtype(PyObject* self) { return borrow(dtype_object(array_of(self).dtype).ptr()); }

py::object place(PyObject* self) {
  return borrow(place_object(array_of(self).storage.device()).ptr());
}

py::object transposed(PyObject* self) {
  Array array = array_of(self);
  if (array.rank() != 2) {
    fail(ErrorKind::Value, ".T needs two axes, got shape ", array.shape,
         "; use .mT for the last two, or transpose(perm)");
  }
  if (is_tracked(self) || is_tracing()) return borrow(self).attr("mT");
  array.swap_axes(0, 1);
  return rooted_in(self, make_tensor(std::move(array)));
}

// For a field in which null stands for None.
template <PyObject* TensorObject::* Field>
py::object optional_field(PyObject* self) {
  PyObject* value = fields_of(self).*Field;
  return borrow(value != nullptr ? value : Py_None);
}

template <PyObject* TensorObject::* Field>
int set_optional_field(PyObject* self, PyObject* value, void* /*closure*/) {
  Py_XDECREF(std::exchange(fields_of(self).*Field, value == Py_None ? nullptr : Py_XNewRef(value)));
  return 0;
}

py::object version(PyObject* self) { return py::int_(array_of(self).storage.version()); }
py::object stale(PyObject* self) { return py::bool_(is_stale(self)); }
py::object shared_view(PyObject* self) {
  return py::bool_(fields_of(self).is_view && !array_of(self).storage.is_unique());
}

py::object root(PyObject* self) {
  PyObject* const held = fields_of(self).root;  // It may have been given other memory since.
  return borrow(held != nullptr && array_of(held).storage.is(array_of(self).storage) ? held
                                                                                     : Py_None);
}

PyObject* leave_root(PyObject* self, PyObject* /*unused*/) {
  Py_CLEAR(fields_of(self).root);
  Py_RETURN_NONE;
}

PyObject* data_ptr(PyObject* self, PyObject* /*unused*/) {
  return guarded("data_ptr", [&] {
    require_elements(array_of(self));
    return own(PyLong_FromVoidPtr(array_of(self).data));
  });
}

PyObject* detach(PyObject* self, PyObject* /*unused*/) {
  return guarded("detach", [&] {
    if (is_tracing()) return traced(self).attr("detach")();
    py::object alias = make_view(array_of(self));
    fields_of(alias).history = kDetached;
    fields_of(alias).lod = Py_XNewRef(fields_of(self).lod);
    return alias;
  });
}

// After a write that gave this tensor a new node: every other view of its storage becomes stale.
PyObject* renew_history(PyObject* self, PyObject* /*unused*/) {
  fields_of(self).history = ++array_of(self).storage.history();
  Py_RETURN_NONE;
}

// For a stale view that has been given a new node.
PyObject* catch_up(PyObject* self, PyObject* /*unused*/) {
  fields_of(self).history = array_of(self).storage.history();
  Py_RETURN_NONE;
}

// Makes this tensor a view of what `other` is a view of.
PyObject* rebind(PyObject* self, PyObject* other) {
  return guarded("assign", [&] {
    TensorObject& tensor = fields_of(self);
    tensor.array = checked_array_of(other);
    tensor.history = fields_of(other).history;
    tensor.is_view = fields_of(other).is_view;
    Py_CLEAR(tensor.shape);
    Py_CLEAR(tensor.root);
    return py::none();
  });
}

PyObject* get_item(PyObject* self, PyObject* key) {
  return guarded("indexing", [&] {
    if (is_tracing()) return traced(self).attr("__getitem__")(py::handle(key));
    if (hooks.is_static && is_recording()) {
      py::object recorded = call_python(hooks.record_index, py::handle(self), py::handle(key));
      if (!recorded.is_none()) return recorded;
    }
    if (!is_basic_key(key)) {
      if (py::object result = try_read_advanced(self, key)) return result;
      return call_python(hooks.read_advanced, py::handle(self), py::handle(key));
    }
    py::object view = rooted_in(self, make_tensor(index_view(array_of(self), key)));
    if (is_tracked(self) && gradients_enabled())
      call_python(hooks.track_index, py::handle(self), py::handle(key), view);
    return view;
  });
}

int set_item(PyObject* self, PyObject* key, PyObject* value) {
  const py::object done = py::reinterpret_steal<py::object>(guarded("item assignment", [&] {
    if (value == nullptr) fail(ErrorKind::Type, "a tensor's elements cannot be deleted");
    if (is_tracing()) return traced(self).attr("__setitem__")(py::handle(key), py::handle(value));
    if (!is_basic_key(key)) {
      if (try_write_advanced(self, key, value)) return py::object(py::none());
      return call_python(hooks.write_advanced, py::handle(self), py::handle(key),
                         py::handle(value));
    }
    const Array target = index_view(array_of(self), key);
    const bool is_list = PyList_Check(value) || PyTuple_Check(value);
    const Device& device = target.storage.device();
    const py::object operand = is_list
                                   ? call_python(hooks.asarray, py::handle(value),
                                                 dtype_object(target.dtype), place_object(device))
                                   : as_operand(value, false, device);
    if (!operand) {
      fail(ErrorKind::Type, "value must be a Tensor, a scalar or a list, got ", describe(value));
    }
    if (is_tensor(operand) && &array_of(operand).storage.device() != &device) {
      refuse_places(device, array_of(operand).storage.device());
    }
    if ((is_tracked(self) || (is_tensor(operand) && is_tracked(operand))) && gradients_enabled()) {
      return call_python(hooks.track_write, py::handle(self), py::handle(key), operand);
    }
    write(target, is_tensor(operand) ? array_of(operand)
                                     : array_from_scalar(operand, target.dtype, "value"));
    return py::object(py::none());
  }));
  return done ? 0 : -1;
}

// The buffer belongs to a NumPy view, which keeps the memory alive even if the tensor is rebound.
int get_buffer(PyObject* self, Py_buffer* buffer, int flags) {
  buffer->obj = nullptr;
  const auto view = py::reinterpret_steal<py::object>(guarded("buffer", [&] {
    refuse_reading_in_trace(self);
    const Array array = array_of(self);
    if (!array.storage.device().is_host())
      fail(ErrorKind::Buffer, "the tensor must be on the host, got ", array.storage.device().name);
    if (array.dtype == DType::BFloat16)
      fail(ErrorKind::Buffer, "the protocol has no format for bfloat16; use DLPack");
    // Such a reader, as `torch.asarray` is, takes the bytes for whatever dtype it likes.
    if ((flags & (PyBUF_FORMAT | PyBUF_ND)) == 0) {
      fail(ErrorKind::Buffer, "this reader ignores shape and dtype; use DLPack, or give it ",
           "memoryview(x) if the raw bytes are what you want");
    }
    return to_numpy(array, true);
  }));
  return view ? PyObject_GetBuffer(view.ptr(), buffer, flags) : -1;
}

Py_ssize_t length(PyObject* self) {
  if (array_of(self).rank() > 0) return array_of(self).shape[0];
  PyErr_SetString(PyExc_TypeError, "a 0-D tensor has no length and cannot be iterated");
  return -1;
}

py::object only_element(PyObject* self) {
  refuse_reading_in_trace(self);
  const Array& array = array_of(self);
  if (array.size() != 1) {
    fail(ErrorKind::Value, "the tensor must have one element, got shape ", array.shape);
  }
  return item_of(array);
}

PyObject* only_item(PyObject* self, PyObject* /*unused*/) {
  return guarded("item", [&] { return only_element(self); });
}

int to_bool(PyObject* self) {
  const auto value =
      py::reinterpret_steal<py::object>(guarded("bool", [&] { return only_element(self); }));
  return value ? PyObject_IsTrue(value.ptr()) : -1;
}

PyObject* convert_scalar(PyObject* self, const char* name, PyObject* (*convert)(PyObject*)) {
  return guarded(name, [&] {
    refuse_reading_in_trace(self);
    const Array& array = array_of(self);
    if (array.rank() != 0) fail(ErrorKind::Type, "the tensor must be 0-D, got shape ", array.shape);
    return own(convert(item_of(array).ptr()));
  });
}

PyObject* to_int(PyObject* self) { return convert_scalar(self, "int", PyNumber_Long); }
PyObject* to_float(PyObject* self) { return convert_scalar(self, "float", PyNumber_Float); }

PyObject* to_complex(PyObject* self, PyObject* /*unused*/) {
  return convert_scalar(self, "complex", [](PyObject* value) {
    return PyObject_CallOneArg(reinterpret_cast<PyObject*>(&PyComplex_Type), value);
  });
}

PyObject* to_index(PyObject* self) {
  const DType dtype = array_of(self).dtype;
  if (category(dtype) == Category::Integer) return convert_scalar(self, "index", PyNumber_Long);
  return PyErr_Format(PyExc_TypeError, "index: the tensor must have an integer dtype, got %s",
                      info(dtype).name);
}

}  // namespace

PyTypeObject* make_tensor_type() {
  static PyGetSetDef properties[] = {
      {"shape", property<shape>, nullptr, "The length of each axis.", nullptr},
      {"strides", property<strides>, nullptr, "The step along each axis, in elements.", nullptr},
      {"ndim", property<ndim>, nullptr, "The number of axes.", nullptr},
      {"size", property<size>, nullptr, "The number of elements.", nullptr},
      {"dtype", property<dtype>, nullptr, "The type of the elements.", nullptr},
      {"place", property<place>, nullptr, "Where the memory lives.", nullptr},
      {"device", property<place>, nullptr, "The same as `place`.", nullptr},
      {"T", property<transposed>, nullptr, "A transposed view of a matrix.", nullptr},
      {"_node", property<optional_field<&TensorObject::node>>,
       set_optional_field<&TensorObject::node>, nullptr, nullptr},
      {"_frozen_leaf", property<optional_field<&TensorObject::frozen_leaf>>,
       set_optional_field<&TensorObject::frozen_leaf>, nullptr, nullptr},
      {"_lod", property<optional_field<&TensorObject::lod>>, set_optional_field<&TensorObject::lod>,
       nullptr, nullptr},
      {"_settings", property<optional_field<&TensorObject::settings>>,
       set_optional_field<&TensorObject::settings>, nullptr, nullptr},
      {"_root", property<root>, nullptr, nullptr, nullptr},
      {"_version", property<version>, nullptr, nullptr, nullptr},
      {"_is_stale", property<stale>, nullptr, nullptr, nullptr},
      {"_is_shared_view", property<shared_view>, nullptr, nullptr, nullptr},
      {}};
  static PyMethodDef methods[] = {
      {"item", only_item, METH_NOARGS,
       "item($self, /)\n--\n\nReturn the only element as a Python scalar."},
      {"detach", detach, METH_NOARGS,
       "detach($self, /)\n--\n\nReturn a tensor with the same memory that needs no gradient."},
      {"data_ptr", data_ptr, METH_NOARGS,
       "data_ptr($self, /)\n--\n\nReturn the address, on its place, of the element at index zero."},
      {"_rebind", rebind, METH_O, nullptr},
      {"_renew_history", renew_history, METH_NOARGS, nullptr},
      {"_catch_up", catch_up, METH_NOARGS, nullptr},
      {"_leave_root", leave_root, METH_NOARGS, nullptr},
      {"__complex__", to_complex, METH_NOARGS, nullptr},
      {}};
  static PyMemberDef members[] = {
      {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY,
       nullptr},
      {"_is_parameter", T_BOOL, offsetof(TensorObject, is_parameter), 0, nullptr},
      {}};
  Slots slots = operator_slots();
  slots.insert(
      slots.end(),
      {slot(Py_tp_doc, "An n-dimensional array. Make one with to_tensor or asarray."),
       slot(Py_tp_new, refuse_construction), slot(Py_tp_dealloc, deallocate),
       slot(Py_tp_hash, PyBaseObject_Type.tp_hash), slot(Py_tp_getset, properties),
       slot(Py_tp_methods, methods), slot(Py_tp_members, members), slot(Py_mp_subscript, get_item),
       slot(Py_mp_ass_subscript, set_item), slot(Py_mp_length, length), slot(Py_nb_bool, to_bool),
       slot(Py_nb_int, to_int), slot(Py_nb_float, to_float), slot(Py_nb_index, to_index),
       slot(Py_bf_getbuffer, get_buffer)});
  tensor_type = make_type("oarlock.Tensor", sizeof(TensorObject), 0, slots);
  return tensor_type;
}

}  // namespace oarlock
