// Rotary position embedding. A thread turns one pair.
#pragma once

#include "operands.cuh"

namespace oarlock_cuda {

template <class T>
struct Rotary {
  using Arguments = RotaryArguments;

  static void run(const Arguments& a) {
    const i64 pair = thread_number();
    if (pair >= a.count) return;
    const auto offsets = locate(a.pairs, pair);
    const auto read = [&](int input, bool is_second) {
      const i64 offset = offsets.of[input] + (is_second ? a.partners.of[input] : 0);
      return widen(static_cast<const T*>(a.inputs[input])[offset]);
    };
    const auto x = read(Arguments::kX, false), y = read(Arguments::kX, true);
    const auto first = x * read(Arguments::kCos, false) - y * read(Arguments::kSin, false);
    const auto second = y * read(Arguments::kCos, true) + x * read(Arguments::kSin, true);
    T* output = static_cast<T*>(a.output) + offsets.of[Arguments::kOutput];
    output[0] = narrow<T>(first);
    output[a.partners.of[Arguments::kOutput]] = narrow<T>(second);
  }
};

}  // namespace oarlock_cuda
