// Resampling along an axis, and padding.
#pragma once

#include "image_arguments.h"
#include "threads.cuh"

namespace oarlock_cuda {

// A bad position adds nothing.
template <class T>
struct Resample {
  using Arguments = ResampleArguments;

  static void run(const Arguments& a) {
    const i64 index = thread_number();
    if (index >= a.count) return;
    const auto [slice, column] = divide(index, a.inner);
    const auto [outer, result] = divide(slice, a.results);
    const T* line = static_cast<const T*>(a.input) + outer * a.length * a.inner.value + column;
    Wide<T> total = 0;
#pragma unroll 2
    for (i64 tap = result * a.taps; tap < (result + 1) * a.taps; ++tap) {
      const i64 position = checked_position(a.positions[tap], a.length, a.alarm);
      if (position < 0) continue;
      total += widen(static_cast<const T*>(a.weights)[tap]) * widen(line[position * a.inner.value]);
    }
    static_cast<T*>(a.output)[index] = narrow<T>(total);
  }
};

template <class Unit>
struct Pad {
  using Arguments = PadArguments;

  // Where a position outside an axis is copied from.
  static i64 source(Arguments::Mode mode, i64 position, i64 length) {
    if (mode == Arguments::kReflect) return position < 0 ? -position : 2 * length - 2 - position;
    if (mode == Arguments::kReplicate) return position < 0 ? 0 : length - 1;
    return position < 0 ? length - 1 - (-1 - position) % length : position % length;
  }

  static Unit element(const Arguments& a, i64 index) {
    i64 offset = 0, stride = 1;
#pragma unroll 1
    for (int number = 0; number < a.rank; ++number) {
      const Arguments::Axis& axis = a.axes[number];
      const Division parts = divide(index, axis.padded);
      i64 position = parts.remainder - axis.before;
      if (position < 0 || position >= axis.length) {
        if (a.mode == Arguments::kConstant) return *static_cast<const Unit*>(a.value);
        position = source(a.mode, position, axis.length);
      }
      offset += position * stride;
      stride *= axis.length;
      index = parts.quotient;
    }
    return static_cast<const Unit*>(a.input)[offset + index * stride];
  }

  static void run(const Arguments& a) {
    const i64 index = thread_number();
    if (index < a.count) static_cast<Unit*>(a.output)[index] = element(a, index);
  }
};

}  // namespace oarlock_cuda
