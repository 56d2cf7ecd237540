#pragma once

#include <cmath>

#include "support/vector_math.h"

namespace oarlock_cpu {

// The peak's weight is 1. Below this total, adding it has rounded away the digits of the others.
inline constexpr double kLeastSureTotal = 1.01;

// The logarithm of a row's total weight, which is the sum of `exp(x - peak)`.
template <class T>
double log_of_total(double total, const T* x, int64_t length, T peak) {
  if (!(total < kLeastSureTotal)) return std::log(total);
  return std::log1p(sum_vectors<T>(length, [&](auto at) {
    const Vec<T> gaps = at.read(x) - peak;
    return xsimd::select(gaps == T(0), Vec<T>(T(0)), exp_of_negative(gaps));
  }));
}

}  // namespace oarlock_cpu
