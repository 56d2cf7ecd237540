// C++ helpers over the C ABI.
#pragma once

#include <oarlock.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace oarlock_cpu {

inline int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }
inline int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

// The size of even steps that cover `length`: at most `most`, a multiple of `unit`, or else just
// one.
inline int64_t even_step(int64_t length, int64_t most, int64_t unit) {
  return length <= most ? length : round_up(ceil_div(length, ceil_div(length, most)), unit);
}

inline int64_t product(const int64_t* first, const int64_t* last) {
  int64_t total = 1;
  for (; first != last; ++first) total *= *first;
  return total;
}

inline int64_t size_of(const OarlockTensor& x) { return product(x.shape, x.shape + x.ndim); }
inline int itemsize_of(const OarlockTensor& x) { return x.dtype.bits / 8; }

inline bool is_contiguous(const OarlockTensor& x) {
  int64_t expected = 1;
  for (int axis = x.ndim - 1; axis >= 0; --axis) {
    if (x.shape[axis] != 1 && x.strides[axis] != expected) return false;
    expected *= x.shape[axis];
  }
  return true;
}

// Null for an omitted operand.
template <class T>
T* data_of(const OarlockTensor* x) {
  return x != nullptr ? static_cast<T*>(x->data) : nullptr;
}

// A contiguous tensor seen as three axes, with the given one in the middle.
struct AroundAxis {
  AroundAxis(const OarlockTensor& x, int64_t axis)
      : outer(product(x.shape, x.shape + axis)),
        length(x.shape[axis]),
        inner(product(x.shape + axis + 1, x.shape + x.ndim)) {}
  int64_t outer;
  int64_t length;
  int64_t inner;
};

// Requires the op to have such an attribute.
inline const OarlockAttribute& attribute(const OarlockCall* call, const char* name) {
  const OarlockAttribute* const* item = call->attributes;
  while (std::strcmp((*item)->name, name) != 0) ++item;
  return **item;
}

// Work is counted in additions of two float32 elements. Less than this is not worth a second
// thread.
inline constexpr int64_t kWorkPerTask = 24576;

// How many items of this much work each make a task.
inline int64_t grain_for(int64_t work_per_item) {
  return ceil_div(kWorkPerTask, std::max<int64_t>(work_per_item, 1));
}

// Runs `body(begin, end, worker)` over 0 to `count - 1`, as OarlockHost::parallel_for does.
template <class Body>
void parallel_for(const OarlockCall* call, int64_t count, int64_t grain, Body body) {
  // Below two whole grains the second thread would get only the remainder.
  if (count / 2 < grain) grain = count;
  const OarlockLoopBody forward = [](void* context, int64_t begin, int64_t end, int32_t worker) {
    (*static_cast<Body*>(context))(begin, end, worker);
  };
  call->host->parallel_for(call, count, grain, forward, &body);
}

// Runs `body(index, worker)` for each index below `count`.
template <class Body>
void parallel_each(const OarlockCall* call, int64_t count, int64_t work_per_item, Body body) {
  parallel_for(call, count, grain_for(work_per_item), [&](int64_t begin, int64_t end, int worker) {
    for (int64_t index = begin; index < end; ++index) body(index, worker);
  });
}

// Null if there is no memory, in which case the call has failed.
template <class T>
T* scratch(const OarlockCall* call, int64_t count) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(size_t(count), sizeof(T), &bytes)) bytes = SIZE_MAX;
  return static_cast<T*>(call->host->scratch(call, bytes));
}

// `count` elements that `fill(T*)` computes from an input, cached by OarlockHost::kept. Null if the
// call has no cache for that input.
template <class T, class Fill>
const T* kept(const OarlockCall* call, int32_t input, const char* tag, int64_t count, Fill fill) {
  const OarlockFill forward = [](void* context, void* memory) {
    (*static_cast<Fill*>(context))(static_cast<T*>(memory));
  };
  return static_cast<const T*>(
      call->host->kept(call, input, tag, size_t(count) * sizeof(T), forward, &fill));
}

}  // namespace oarlock_cpu
