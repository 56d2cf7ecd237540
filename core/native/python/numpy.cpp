#include "python/numpy.h"

#include <pybind11/numpy.h>

#include "python/hooks.h"
#include "python/tensor_object.h"
#include "runtime/sealed.h"

namespace oarlock {

namespace {

void release_ndarray(void* owner) { Py_DECREF(static_cast<PyObject*>(owner)); }
// Its address marks an array whose memory nothing else writes to.
void release_private_ndarray(void* owner) { Py_XDECREF(static_cast<PyObject*>(owner)); }

py::object loan_of(const Storage& storage) {
  auto loan = std::make_unique<Loan>(storage);
  py::object capsule = own(PyCapsule_New(loan.get(), nullptr, [](PyObject* self) {
    delete static_cast<Loan*>(PyCapsule_GetPointer(self, nullptr));
  }));
  std::ignore = loan.release();
  return capsule;
}

}  // namespace

py::handle numpy_dtype(DType dtype) {
  static std::array<py::handle, kDTypeCount> known;
  py::handle& entry = known[code(dtype)];
  if (!entry) entry = call_python(hooks.numpy_dtype, dtype_object(dtype)).release();
  return entry;
}

py::object to_numpy(const Array& array, bool writable) {
  if (!array.storage.device().is_host()) fail(ErrorKind::Type, "NumPy needs host memory");
  require_elements(array);
  std::vector<py::ssize_t> strides(array.strides.begin(), array.strides.end());
  for (py::ssize_t& stride : strides) stride *= itemsize(array.dtype);
  py::array view(py::reinterpret_borrow<py::dtype>(numpy_dtype(array.dtype)), array.shape,
                 std::move(strides), array.data,
                 writable ? loan_of(array.storage) : make_view(array));
  if (!writable || array.read_only) {
    py::detail::array_proxy(view.ptr())->flags &= ~py::detail::npy_api::NPY_ARRAY_WRITEABLE_;
  }
  return std::move(view);
}

std::optional<Array> from_numpy(py::handle object, DType dtype, bool is_private) {
  if (!py::isinstance<py::array>(object)) return std::nullopt;
  const auto source = py::reinterpret_borrow<py::array>(object);
  if (!source.dtype().equal(numpy_dtype(dtype))) return std::nullopt;
  Array array;
  array.dtype = dtype;
  array.data = static_cast<char*>(const_cast<void*>(source.data()));
  if (!is_aligned(array.data, dtype)) return std::nullopt;
  for (py::ssize_t axis = 0; axis < source.ndim(); ++axis) {
    if (source.shape(axis) > 1 && source.strides(axis) % itemsize(dtype) != 0) return std::nullopt;
    array.shape.push_back(source.shape(axis));
    array.strides.push_back(source.strides(axis) / itemsize(dtype));
  }
  array.read_only = !source.writeable();
  array.storage = Storage::adopt(object.inc_ref().ptr(),
                                 is_private ? release_private_ndarray : release_ndarray);
  return array;
}

bool is_plain_ndarray(py::handle object) {
  return Py_TYPE(object.ptr()) == py::detail::npy_api::get().PyArray_Type_;
}

bool is_unshared_ndarray(py::handle object) {
  return object.ref_count() == 1 && py::isinstance<py::array>(object) &&
         py::reinterpret_borrow<py::array>(object).owndata();
}

bool counts_every_write(const Storage& storage) {
  if (storage.is_lent()) return false;
  if (storage.owner(release_private_ndarray) != nullptr || Sealed::of(storage) != nullptr)
    return true;
  auto* const ndarray = static_cast<PyObject*>(storage.owner(release_ndarray));
  return !storage.is_adopted() || (ndarray != nullptr && is_unshared_ndarray(ndarray));
}

}  // namespace oarlock
