// Finding elements along strided axes, and reading floats of any dtype.
#pragma once

#include "block_arguments.h"
#include "threads.cuh"

namespace oarlock_cuda {

// Adds to `offsets` those of a position that is counted in C order.
template <int Count>
Offsets<Count> locate(const Axes<Count>& axes, i64 position, Offsets<Count> offsets) {
#pragma unroll 1
  for (int axis = 0; axis < axes.rank; ++axis) {
    const Division parts = divide(position, axes.lengths[axis]);
#pragma unroll
    for (int i = 0; i < Count; ++i) offsets.of[i] += parts.remainder * axes.strides[axis].of[i];
    position = parts.quotient;
  }
  return offsets;
}

template <int Count>
Offsets<Count> locate(const Axes<Count>& axes, i64 position) {
  return locate(axes, position, axes.start);
}

// Where the type is chosen at run time, an offset in bytes lets all the choices share one address.
template <class T>
T load_at(const void* data, i64 bytes) {
  return *reinterpret_cast<const T*>(static_cast<const char*>(data) + bytes);
}

// It branches once for all of them, so that the loads overlap.
template <class To, int Count>
void load_floats(const Floats& floats, const i64 (&offsets)[Count], To (&values)[Count]) {
  const auto load = [&](auto element) {
#pragma unroll
    for (int i = 0; i < Count; ++i)
      values[i] = To(widen(load_at<decltype(element)>(floats.data, offsets[i] * floats.itemsize)));
  };
  switch (floats.type) {
    case FloatType::kFloat16: return load(f16{});
    case FloatType::kBFloat16: return load(bf16{});
    case FloatType::kFloat32: return load(f32{});
    default: return load(f64{});
  }
}

}  // namespace oarlock_cuda
