// Converting one element between dtypes, as `astype` is declared.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/types.h"

namespace oarlock_cpu {

// Converts between half precision and Wide, which is float or double. It is branchless, so loops
// vectorise.
template <int FractionBits, class Wide>
struct HalfFormat {
  using Bits = std::make_unsigned_t<BitsOf<Wide>>;
  static constexpr int kBias = (1 << (14 - FractionBits)) - 1;
  static constexpr int kWideBias = std::numeric_limits<Wide>::max_exponent - 1;
  static constexpr int kWideFraction = std::numeric_limits<Wide>::digits - 1;
  static constexpr int kDropped = kWideFraction - FractionBits;
  static constexpr int kSignShift = 8 * sizeof(Wide) - 16;
  static constexpr Bits kInfinity = Bits(2 * kBias + 1) << FractionBits;
  static constexpr Bits kQuiet = Bits{1} << (FractionBits - 1);
  static constexpr Bits kWideInfinity = Bits(2 * kWideBias + 1) << kWideFraction;
  // Where this is 0, subnormal numbers need no steps of their own.
  static constexpr Bits kRebias = Bits(kWideBias - kBias) << kWideFraction;
  static constexpr Bits kSmallestNormal = kRebias + (Bits{1} << kWideFraction);

  static Wide widened(Half<FractionBits> half) {
    const Bits magnitude = half.bits & 0x7fff;
    Bits bits = (magnitude << kDropped) + kRebias;
    if constexpr (kRebias != 0) {
      const Wide subnormal =
          bit_cast<Wide>(bits + (Bits{1} << kWideFraction)) - bit_cast<Wide>(kSmallestNormal);
      bits = bits < kSmallestNormal ? bit_cast<Bits>(subnormal) : bits;
    }
    bits |= magnitude >= kInfinity ? kWideInfinity : 0;
    bits |= magnitude > kInfinity ? kQuiet << kDropped : 0;
    return bit_cast<Wide>(bits | Bits(half.bits & 0x8000) << kSignShift);
  }

  // Rounds once, to nearest with ties to even.
  static Half<FractionBits> narrowed(Wide value) {
    const auto magnitude = bit_cast<Bits>(std::abs(value));
    Bits bits = magnitude - kRebias;
    bits += (Bits{1} << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1);
    bits = std::min(bits >> kDropped, kInfinity);
    if constexpr (kRebias != 0) {
      // Its last place is that of the subnormal halves, so adding it rounds to one.
      constexpr Bits kAnchor = kSmallestNormal + (Bits{kDropped} << kWideFraction);
      const Bits subnormal = bit_cast<Bits>(std::abs(value) + bit_cast<Wide>(kAnchor)) - kAnchor;
      bits = magnitude < kSmallestNormal ? subnormal : bits;
    }
    bits = magnitude > kWideInfinity ? kInfinity | kQuiet : bits;
    return {uint16_t(bits | (bit_cast<Bits>(value) >> kSignShift & 0x8000))};
  }
};

template <class T>
struct Traits {
  static constexpr bool kIsHalf = false;
};
template <int FractionBits>
struct Traits<Half<FractionBits>> {
  static constexpr bool kIsHalf = true;
  template <class Wide>
  using Format = HalfFormat<FractionBits, Wide>;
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
    return convert<To, float>(Traits<From>::template Format<float>::widened(x));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return x != From(0);
  } else if constexpr (Traits<To>::kIsHalf) {
    using Wide = std::conditional_t<std::is_same_v<From, float>, float, double>;
    return Traits<To>::template Format<Wide>::narrowed(Wide(x));
  } else if constexpr (kIsFloat<From> && std::is_integral_v<To>) {
    return saturate<To>(x);
  } else {
    return To(x);
  }
}

}  // namespace oarlock_cpu
