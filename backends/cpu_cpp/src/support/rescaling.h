// Norms of rows whose squares leave the dtype's range.
#pragma once

#include <cmath>

#include "support/simd.h"

namespace oarlock_cpu {

// Whether a mean square plus epsilon may have overflowed, or lost digits to underflow.
template <class T>
bool is_out_of_range(double spread) {
  using Limits = std::numeric_limits<T>;
  return !(spread >= Limits::min() / Limits::epsilon() && spread <= Limits::max());
}

// Writes a row times the power of two that brings it near 1, calls `finish` with the epsilon that
// suits that, and returns the factor.
template <class T, class Finish>
[[gnu::noinline]] T with_rescaled_row(T* output, const T* x, int64_t length, double epsilon,
                                      Finish finish) {
  using Limits = std::numeric_limits<T>;
  T peak = T(std::sqrt(epsilon));
  for (int64_t i = 0; i < length; ++i) peak = maximum(peak, std::abs(x[i]));
  constexpr int kReach = Limits::max_exponent - 2;
  const int exponent = peak == 0 || !std::isfinite(peak) ? 0 : std::ilogb(peak);
  const T factor = std::ldexp(T(1), std::clamp(-exponent, -kReach, kReach));
  for (int64_t i = 0; i < length; ++i) output[i] = x[i] * factor;
  // It stays above 0, so that a constant row gives no 0 / 0.
  finish(epsilon == 0 ? 0 : std::max<double>(epsilon * factor * factor, Limits::min()));
  return factor;
}

}  // namespace oarlock_cpu
