// Converting one element between dtypes, as `astype` is declared.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/types.h"

namespace oarlock_cpu {

template <int FractionBits>
struct HalfFormat {
  static constexpr int kBias = (1 << (14 - FractionBits)) - 1;
  static constexpr int kInfinity = (2 * kBias + 1) << FractionBits;
  static constexpr int kDropped = 52 - FractionBits;
  static constexpr uint64_t kRebias = uint64_t(1023 - kBias) << 52;

  static double power_of_two(int exponent) {
    return bit_cast<double>(uint64_t(1023 + exponent) << 52);
  }

  static double to_double(Half<FractionBits> half) {
    const int bits = half.bits & 0x7fff;
    double magnitude = bit_cast<double>((uint64_t(bits) << kDropped) + kRebias);
    if (bits < 1 << FractionBits) magnitude = bits * power_of_two(1 - kBias - FractionBits);
    if (bits == kInfinity) magnitude = std::numeric_limits<double>::infinity();
    if (bits > kInfinity) magnitude = std::numeric_limits<double>::quiet_NaN();
    return bits == half.bits ? magnitude : -magnitude;
  }

  // Rounds once, to nearest with ties to even.
  static Half<FractionBits> from_double(double value) {
    const double magnitude = std::abs(value);
    uint64_t bits = bit_cast<uint64_t>(magnitude) - kRebias;
    bits += (uint64_t{1} << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1);
    bits = std::min<uint64_t>(bits >> kDropped, kInfinity);
    if (magnitude < power_of_two(1 - kBias)) {
      bits = uint64_t(std::nearbyint(magnitude * power_of_two(kBias + FractionBits - 1)));
    }
    if (value != value) bits = kInfinity | 1 << (FractionBits - 1);
    return {uint16_t(bits | (std::signbit(value) ? 0x8000 : 0))};
  }
};

template <class T>
struct Traits {
  static constexpr bool kIsHalf = false;
  static constexpr bool kIsComplex = false;
};
template <int FractionBits>
struct Traits<Half<FractionBits>> : Traits<void> {
  static constexpr bool kIsHalf = true;
  using Format = HalfFormat<FractionBits>;
};
template <class T>
struct Traits<std::complex<T>> : Traits<void> {
  static constexpr bool kIsComplex = true;
};

template <class To, class From>
To saturate(From x) {
  using Limits = std::numeric_limits<To>;
  const bool is_inside = x > From(Limits::min()) && x < From(Limits::max());
  const To truncated = To(is_inside ? x : 0);
  return x >= From(Limits::max())   ? Limits::max()
         : x <= From(Limits::min()) ? Limits::min()
                                    : truncated;
}

// `To` and `From` are tags, so either may be Bool.
template <class To, class From>
Stored<To> convert(Stored<From> x) {
  if constexpr (std::is_same_v<From, Bool>) {
    return convert<To, uint8_t>(x != 0);
  } else if constexpr (Traits<From>::kIsHalf) {
    return convert<To, double>(Traits<From>::Format::to_double(x));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return x != From(0);
  } else if constexpr (Traits<To>::kIsHalf) {
    return Traits<To>::Format::from_double(double(x));
  } else if constexpr (kIsFloat<From> && std::is_integral_v<To>) {
    return saturate<To>(x);
  } else {
    return To(x);
  }
}

}  // namespace oarlock_cpu
