// Adding up the lanes of several vectors at once, which costs little more than for one.
#pragma once

#include <array>

#include "support/simd.h"

namespace oarlock_cpu {

template <int Bit>
struct LanesWithBit {
  static constexpr bool get(size_t lane, size_t /*lanes*/) { return (lane & Bit) != 0; }
};

// Lane `i` of the result is the sum of the lanes of `vectors[i]`.
template <class T, int Count, int Distance = 1>
[[gnu::always_inline]] inline Vec<T> lane_sums(const std::array<Vec<T>, Count>& vectors) {
  if constexpr (Distance == kLanes<T>) {
    return vectors[0];
  } else if constexpr (Count == 1) {
    return lane_sums<T, 1, 2 * Distance>({vectors[0] + swap_lanes<Distance>(vectors[0])});
  } else {
    constexpr auto kIsOdd = xsimd::make_batch_bool_constant<T, LanesWithBit<Distance>>();
    std::array<Vec<T>, Count / 2> pairs;
    for (int i = 0; i < Count / 2; ++i) {
      const Vec<T> even = vectors[2 * i];
      const Vec<T> odd = vectors[2 * i + 1];
      pairs[i] =
          xsimd::select(kIsOdd, odd, even) + swap_lanes<Distance>(xsimd::select(kIsOdd, even, odd));
    }
    return lane_sums<T, Count / 2, 2 * Distance>(pairs);
  }
}

}  // namespace oarlock_cpu
