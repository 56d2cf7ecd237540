#include "python/lists.h"

#include "python/scalars.h"
#include "runtime/error.h"

namespace oarlock {
namespace {

bool is_sequence(PyObject* item) { return PyList_CheckExact(item) || PyTuple_CheckExact(item); }

bool is_scalar(PyObject* item) {
  return PyFloat_CheckExact(item) || PyLong_CheckExact(item) || PyBool_Check(item) ||
         PyComplex_CheckExact(item);
}

// Calls `visit` on each scalar in order. False if `item` does not have the shape. No Python code
// runs meanwhile, so the lists cannot change.
template <class Visit>
bool for_each_scalar(PyObject* item, const Dims& shape, size_t axis, Visit& visit) {
  if (axis == shape.size()) return is_scalar(item) && (visit(item), true);
  if (!is_sequence(item) || PySequence_Fast_GET_SIZE(item) != shape[axis]) return false;
  for (int64_t i = 0; i < shape[axis]; ++i) {
    if (!for_each_scalar(PySequence_Fast_GET_ITEM(item, i), shape, axis + 1, visit)) return false;
  }
  return true;
}

py::object lists_from(Array& cursor, size_t axis) {
  if (axis == cursor.rank()) return first_element(cursor);
  py::object list = own(PyList_New(cursor.shape[axis]));
  char* const first = cursor.data;
  const int64_t step = cursor.strides[axis] * itemsize(cursor.dtype);
  for (int64_t i = 0; i < cursor.shape[axis]; ++i) {
    cursor.data = first + i * step;
    PyList_SET_ITEM(list.ptr(), i, lists_from(cursor, axis + 1).release().ptr());
  }
  return list;
}

}  // namespace

std::optional<Array> from_lists(py::handle data, std::optional<DType> dtype) {
  Dims shape;
  for (PyObject* item = data.ptr(); is_sequence(item); item = PySequence_Fast_GET_ITEM(item, 0)) {
    if (PySequence_Fast_GET_SIZE(item) == 0 || shape.size() == OARLOCK_MAX_RANK) return {};
    shape.push_back(PySequence_Fast_GET_SIZE(item));
  }
  Category widest = Category::Bool;
  const auto widen = [&](PyObject* item) {
    widest = std::max(widest, scalar_category(item).value_or(widest));
  };
  if (!for_each_scalar(data.ptr(), shape, 0, widen)) return {};
  const DType wanted = dtype.value_or(default_dtype(widest));
  Array array = Array::allocate(shape, is_half(wanted) ? DType::Float64 : wanted);
  Array cursor = array;
  const auto store = [&](PyObject* item) {
    set_first_element(cursor, item, "data");
    cursor.data += itemsize(cursor.dtype);
  };
  try {
    if (for_each_scalar(data.ptr(), shape, 0, store)) return array;
  } catch (const Error&) {
    return {};
  }
  return {};
}

py::object to_lists(Array array) { return lists_from(array, 0); }

}  // namespace oarlock
