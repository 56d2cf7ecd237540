#include "runtime/array.h"

#include <functional>
#include <utility>

namespace oarlock {

Array Array::allocate(const Dims& shape, DType dtype, const Device& device) {
  check_shape(shape, itemsize(dtype));
  char* data = nullptr;
  Storage storage = Storage::allocate(element_count(shape) * itemsize(dtype), data, device);
  return {std::move(storage), data, dtype, false, shape, contiguous_strides(shape)};
}

bool Array::is_contiguous() const {
  int64_t expected = 1;
  for (size_t axis = rank(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
    expected *= shape[axis];
  }
  return true;
}

bool Array::repeats_elements() const {
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (strides[axis] == 0 && shape[axis] > 1) return size() > 0;
  }
  return false;
}

Array::Span Array::span() const {
  int64_t low = 0;
  int64_t high = 1;
  for (size_t axis = 0; axis < rank(); ++axis) {
    const int64_t reach = (shape[axis] - 1) * strides[axis];
    (reach < 0 ? low : high) += reach;
  }
  return {data + low * itemsize(dtype), size_t((high - low) * itemsize(dtype))};
}

bool Array::may_overlap(const Array& other) const {
  if (size() == 0 || other.size() == 0) return false;
  if (storage.is_apart_from(other.storage)) return false;
  const Span own = span();
  const Span theirs = other.span();
  return std::less<>()(own.first, theirs.first + theirs.bytes) &&
         std::less<>()(theirs.first, own.first + own.bytes);
}

bool Array::has_same_elements(const Array& other) const {
  return data == other.data && dtype == other.dtype && shape == other.shape &&
         strides == other.strides && !storage.is_apart_from(other.storage);
}

OarlockTensor Array::descriptor() const {
  return {data, storage.device().id, int32_t(rank()), info(dtype).abi, shape.data(), strides.data(),
          0};
}

void Array::broadcast(const Dims& target) {
  if (shape == target) return;
  Dims widened(target.size(), 0);
  const size_t added = target.size() - rank();
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == target[added + axis]) widened[added + axis] = strides[axis];
  }
  shape = target;
  strides = widened;
}

bool Array::try_reshape(const Dims& target) {
  Dims new_strides = contiguous_strides(target);
  if (!is_contiguous()) {
    // From the last axis on, cut the new axes out of runs of evenly spaced elements.
    size_t axis = rank();
    int64_t run_length = 1;
    int64_t run_stride = 1;
    for (size_t new_axis = target.size(); new_axis-- > 0;) {
      while (run_length % target[new_axis] != 0) {
        --axis;
        if (shape[axis] == 1) continue;
        if (run_length == 1) run_stride = strides[axis];
        if (strides[axis] != run_stride * run_length) return false;
        run_length *= shape[axis];
      }
      new_strides[new_axis] = run_stride;
      run_stride *= target[new_axis];
      run_length /= target[new_axis];
    }
  }
  shape = target;
  strides = new_strides;
  return true;
}

void Array::swap_axes(size_t first, size_t second) {
  std::swap(shape[first], shape[second]);
  std::swap(strides[first], strides[second]);
}

void Array::insert_axis(size_t axis) {
  strides.insert(axis, axis < rank() ? strides[axis] * shape[axis] : 1);
  shape.insert(axis, 1);
}

}  // namespace oarlock
