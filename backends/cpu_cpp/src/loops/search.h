#pragma once

#include "loops/axes.h"
#include "support/call.h"

namespace oarlock_cpu {

// Whether `matches` holds for any element of a strided tensor. Repeated elements are read once.
template <class T, class Predicate>
bool any_element(const OarlockTensor& x, Predicate matches) {
  Axes<1> axes;
  for (int axis = 0; axis < x.ndim; ++axis) {
    if (x.strides[axis] != 0) axes.add(x.shape[axis], {x.strides[axis]});
  }
  axes.simplify();
  const auto [length, strides] = axes.take_innermost();
  for (int64_t row = 0; row < axes.size(); ++row) {
    const T* elements = data_of<T>(&x) + axes.offsets(row)[0];
    T found = 0;
    for (int64_t i = 0; i < length; ++i) found |= T(matches(elements[i * strides[0]]));
    if (found != 0) return true;
  }
  return false;
}

}  // namespace oarlock_cpu
