#pragma once

#include <atomic>

#include "loops/axes.h"
#include "support/call.h"

namespace oarlock_cpu {

// Whether `matches` holds for any element of a strided tensor. Repeated elements are read once.
template <class T, class Predicate>
bool any_element(const OarlockCall* call, const OarlockTensor& x, Predicate matches) {
  Axes<1> axes;
  for (int axis = 0; axis < x.ndim; ++axis) {
    if (x.strides[axis] != 0) axes.add(x.shape[axis], {x.strides[axis]});
  }
  axes.simplify();
  const auto [length, strides] = axes.take_innermost();
  std::atomic<bool> has_found{false};
  parallel_for(
      call, axes.size() * length, 4 * kWorkPerTask,
      [&, length = length, stride = strides[0]](int64_t begin, int64_t end, int /*worker*/) {
        T found = 0;
        while (begin < end) {
          const T* elements =
              data_of<T>(&x) + axes.offsets(begin / length)[0] + begin % length * stride;
          const int64_t count = std::min(end - begin, length - begin % length);
          for (int64_t i = 0; i < count; ++i) found |= T(matches(elements[i * stride]));
          begin += count;
        }
        if (found != 0) has_found = true;
      });
  return has_found;
}

}  // namespace oarlock_cpu
