// Sharing host memory with NumPy, which is imported on first use.
#pragma once

#include <optional>

#include "python/interpreter.h"
#include "runtime/array.h"

namespace oarlock {

py::handle numpy_dtype(DType dtype);
py::object to_numpy(const Array& array, bool writable);
// Nothing if `object` is not an ndarray of `dtype` whose address and strides suit that dtype.
// If it `is_private`, nothing but the result will write to its memory.
std::optional<Array> from_numpy(py::handle object, DType dtype, bool is_private = false);
// False for a subclass, such as a masked array.
bool is_plain_ndarray(py::handle object);
// Whether the caller's reference is the only one to this ndarray's memory.
bool is_unshared_ndarray(py::handle object);
// False while another library can write to the memory.
bool counts_every_write(const Storage& storage);

}  // namespace oarlock
