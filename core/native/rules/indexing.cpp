// The view that `x[key]` selects.
#include "python/tensor_object.h"
#include "rules/rules.h"

namespace oarlock {
namespace {

int64_t read_index(PyObject* item, size_t axis, int64_t length) {
  const Py_ssize_t index = PyNumber_AsSsize_t(item, nullptr);
  if (index == -1 && PyErr_Occurred()) throw py::error_already_set();
  if (index < -length || index >= length) {
    fail(ErrorKind::Index, "index ", index, " is out of range for axis ", axis, " of length ",
         length);
  }
  return index < 0 ? index + length : index;
}

bool is_basic(PyObject* item) {
  if (PyLong_CheckExact(item) || PySlice_Check(item) || item == Py_None || item == Py_Ellipsis)
    return true;
  if (is_tensor(item))
    return array_of(item).rank() == 0 && category(array_of(item).dtype) == Category::Integer;
  // Other libraries' arrays have `__index__` whatever their shape, and also a length.
  const PyMappingMethods* mapping = Py_TYPE(item)->tp_as_mapping;
  const bool has_length = mapping != nullptr && mapping->mp_length != nullptr;
  return PyIndex_Check(item) && !PyBool_Check(item) && !has_length;
}

}  // namespace

bool is_basic_key(py::handle key) {
  if (!PyTuple_Check(key.ptr())) return is_basic(key.ptr());
  PyObject* const* const items = PySequence_Fast_ITEMS(key.ptr());
  return std::all_of(items, items + PyTuple_GET_SIZE(key.ptr()), is_basic);
}

Array index_view(Array array, py::handle key) {
  PyObject* single = key.ptr();
  const bool is_tuple = PyTuple_Check(single);
  PyObject* const* const first = is_tuple ? PySequence_Fast_ITEMS(single) : &single;
  PyObject* const* const last = first + (is_tuple ? PyTuple_GET_SIZE(single) : 1);
  const size_t ellipses = std::count(first, last, Py_Ellipsis);
  const size_t indexed = (last - first) - ellipses - std::count(first, last, Py_None);
  if (ellipses > 1) fail(ErrorKind::Index, "a key may hold one ... at most, got ", ellipses);
  if (indexed > array.rank()) {
    fail(ErrorKind::Index, "a tensor of shape ", array.shape, " takes at most ", array.rank(),
         " indices, got ", indexed);
  }

  Array view{std::move(array.storage), array.data, array.dtype, array.read_only, {}, {}};
  size_t axis = 0;
  int64_t offset = 0;
  const auto add_axis = [&](int64_t length, int64_t stride) {
    view.shape.push_back(length);
    view.strides.push_back(stride);
  };
  const auto keep_axes = [&](size_t end) {
    for (; axis < end; ++axis) add_axis(array.shape[axis], array.strides[axis]);
  };
  for (PyObject* const* item = first; item != last; ++item) {
    if (*item == Py_None) {
      add_axis(1, 1);
    } else if (*item == Py_Ellipsis) {
      keep_axes(axis + array.rank() - indexed);
    } else if (PySlice_Check(*item)) {
      Py_ssize_t start = 0;
      Py_ssize_t stop = 0;
      Py_ssize_t step = 0;
      if (PySlice_Unpack(*item, &start, &stop, &step) < 0) throw py::error_already_set();
      const int64_t length = PySlice_AdjustIndices(array.shape[axis], &start, &stop, step);
      if (length > 0) offset += start * array.strides[axis];
      add_axis(length, array.strides[axis] * (length > 1 ? step : 1));
      ++axis;
    } else {
      offset += read_index(*item, axis, array.shape[axis]) * array.strides[axis];
      ++axis;
    }
  }
  keep_axes(array.rank());
  if (view.rank() > OARLOCK_MAX_RANK) check_shape(view.shape, 1);
  if (view.size() > 0) view.data += offset * itemsize(view.dtype);
  return view;
}

}  // namespace oarlock
