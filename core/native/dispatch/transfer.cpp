#include "dispatch/transfer.h"

#include "dispatch/execute.h"
#include "ops/promotion.h"
#include "python/scalars.h"

namespace oarlock {

Array copy_of(const Array& source) {
  Call call = clone_call(source);
  return execute(call);
}

Array converted(const Array& source, DType dtype) {
  Call call = astype_call(source, dtype);
  return execute(call);
}

Array copied_as(const Array& source, DType dtype, const Device& device) {
  const bool moves = &source.storage.device() != &device;
  if (!moves) dtype = held_as(dtype, device);
  if (moves && dtype == source.dtype) return moved(source, device);
  if (!moves && !device.is_host() && dtype != source.dtype) return converted(source, dtype);
  // What passes through the host anyway is converted there.
  const Array staged = moves ? moved(source, host_device) : source;
  if (dtype == source.dtype) return internal_copy(staged);
  Call call = astype_call(staged, dtype);
  return moved(execute_internally(call), device);
}

void reshape_or_copy(Array& array, const Dims& shape) {
  if (array.try_reshape(shape)) return;
  array = copy_of(array);
  array.try_reshape(shape);
}

Array array_from_scalar(py::handle scalar, DType dtype, const char* name) {
  if (!is_half(dtype)) return scalar_to_array(scalar, dtype, name);
  Call call = astype_call(scalar_to_array(scalar, DType::Float64, name), dtype);
  return execute_internally(call);
}

py::object item_of(const Array& array) {
  if (!array.storage.device().is_host()) return item_of(moved(array, host_device));
  if (!is_half(array.dtype)) return first_element(array);
  Call call = astype_call(array, DType::Float64);
  return first_element(execute_internally(call));
}

void check_writable(const Array& target) {
  if (target.read_only || target.repeats_elements()) {
    fail(ErrorKind::Value, "the tensor written to must be writable, got one that is ",
         target.read_only ? "read-only" : "broadcast", "; write to a clone of it");
  }
}

void write(const Array& target, Array value) {
  check_writable(target);
  // As in NumPy, leading axes of length 1 need no counterpart.
  Array padded = target;
  while (padded.rank() < value.rank()) padded.insert_axis(0);
  if (!broadcasts_to(value.shape, padded.shape)) {
    fail(ErrorKind::Value, "value must broadcast to shape ", target.shape, ", got ", value.shape);
  }
  if (value.dtype != target.dtype) value = converted(value, target.dtype);
  value.broadcast(padded.shape);
  if (value.has_same_elements(padded)) return;  // The write-back that ends `x[i] += y`.
  Call call = clone_call(value);
  call.device = &target.storage.device();
  execute(call, &padded);
  target.storage.note_write();
}

}  // namespace oarlock
