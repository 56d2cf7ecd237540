#include "python/lists.h"

#include <cstring>

#include "python/scalars.h"
#include "python/tensor_object.h"
#include "runtime/error.h"
#include "runtime/sealed.h"

namespace oarlock {
namespace {

bool is_sequence(PyObject* item) { return PyList_CheckExact(item) || PyTuple_CheckExact(item); }

bool is_scalar(PyObject* item) {
  return PyFloat_CheckExact(item) || PyLong_CheckExact(item) || PyBool_Check(item) ||
         PyComplex_CheckExact(item);
}

// Lets Ctrl-C end a long walk. Any step may run a signal's handler, and so any Python code.
class Pace {
 public:
  void step() {
    if (++steps_ == 0 && PyErr_CheckSignals() < 0) throw py::error_already_set();
  }

 private:
  uint16_t steps_ = 0;
};

// Calls `visit` on each leaf in order. False if that is, or if `item` does not keep the shape.
template <class Visit>
bool for_each_leaf(PyObject* item, const Dims& shape, size_t axis, Visit& visit, Pace& pace) {
  if (axis == shape.size()) return visit(item);
  if (!is_sequence(item)) return false;
  const py::object held = borrow(item);
  for (int64_t i = 0; i < shape[axis]; ++i) {
    pace.step();
    if (PySequence_Fast_GET_SIZE(item) != shape[axis] ||
        !for_each_leaf(PySequence_Fast_GET_ITEM(item, i), shape, axis + 1, visit, pace)) {
      return false;
    }
  }
  return true;
}

// `first` is the first leaf. The others must match it, and all be contiguous or vectors.
std::optional<Array> from_tensors(py::handle data, const Dims& outer, const Array& first) {
  Dims shape = outer;
  shape.append(first.shape.begin(), first.shape.end());
  if (shape.size() > OARLOCK_MAX_RANK || first.size() == 0) return {};
  Array array = Array::allocate(shape, first.dtype);
  const auto width = int64_t(itemsize(first.dtype));
  char* next = array.data;
  const auto append = [&](PyObject* item) {
    if (!is_tensor(item)) return false;
    const Array& leaf = array_of(item);
    if (leaf.dtype != first.dtype || leaf.shape != first.shape || !leaf.storage.device().is_host())
      return false;
    require_elements(leaf);
    const bool is_whole = leaf.is_contiguous();
    if (!is_whole && leaf.rank() > 1) return false;
    const int64_t bytes = is_whole ? leaf.size() * width : width;
    for (int64_t i = 0; i < (is_whole ? 1 : leaf.shape[0]); ++i, next += bytes)
      std::memcpy(next, leaf.data + (is_whole ? 0 : i * leaf.strides[0] * width), bytes);
    return true;
  };
  Pace pace;
  if (!for_each_leaf(data.ptr(), outer, 0, append, pace)) return {};
  if (array.dtype == DType::Bool)
    std::transform(array.data, next, array.data, [](char byte) { return char(byte != 0); });
  return array;
}

py::object lists_from(Array& cursor, size_t axis, Pace& pace) {
  if (axis == cursor.rank()) return first_element(cursor);
  py::object list = own(PyList_New(cursor.shape[axis]));
  char* const first = cursor.data;
  const int64_t step = cursor.strides[axis] * itemsize(cursor.dtype);
  for (int64_t i = 0; i < cursor.shape[axis]; ++i) {
    pace.step();
    cursor.data = first + i * step;
    PyList_SET_ITEM(list.ptr(), i, lists_from(cursor, axis + 1, pace).release().ptr());
  }
  return list;
}

}  // namespace

std::optional<Array> from_lists(py::handle data, std::optional<DType> dtype) {
  Dims shape;
  PyObject* first = data.ptr();
  for (; is_sequence(first); first = PySequence_Fast_GET_ITEM(first, 0)) {
    if (PySequence_Fast_GET_SIZE(first) == 0 || shape.size() == OARLOCK_MAX_RANK) return {};
    shape.push_back(PySequence_Fast_GET_SIZE(first));
  }
  if (is_tensor(first) && !shape.empty() && !is_tracing()) {
    const Array leaf = array_of(first);
    // A conversion that may not fit is left to NumPy, which checks each value.
    const DType wanted = dtype.value_or(leaf.dtype);
    const bool fits =
        wanted == leaf.dtype || category(wanted) >= std::max(category(leaf.dtype), Category::Float);
    return fits ? from_tensors(data, shape, leaf) : std::nullopt;
  }
  if (!is_scalar(first)) return {};
  Category widest = scalar_category(first).value_or(Category::Bool);
  const auto stored_dtype = [&] {
    const DType wanted = dtype.value_or(default_dtype(widest));
    return is_half(wanted) ? DType::Float64 : wanted;
  };
  // Before any walk, since lists that share their items can stand for more than memory holds.
  Array array = Array::allocate(shape, stored_dtype());
  Pace pace;
  const auto widen = [&](PyObject* item) {
    widest = std::max(widest, scalar_category(item).value_or(widest));
    return is_scalar(item);
  };
  if (!for_each_leaf(data.ptr(), shape, 0, widen, pace)) return {};
  if (array.dtype != stored_dtype()) array = Array::allocate(shape, stored_dtype());
  Array cursor = array;
  const auto store = [&](PyObject* item) {
    if (!is_scalar(item)) return false;
    set_first_element(cursor, item, "data");
    cursor.data += itemsize(cursor.dtype);
    return true;
  };
  try {
    if (for_each_leaf(data.ptr(), shape, 0, store, pace)) return array;
  } catch (const Error&) {
    return {};
  }
  return {};
}

py::object to_lists(Array array) {
  require_elements(array);
  Pace pace;
  return lists_from(array, 0, pace);
}

}  // namespace oarlock
