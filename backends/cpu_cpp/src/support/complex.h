// Products and quotients of complex numbers. The language's own call a library function to recover
// infinities, which the Array API standard does not ask for, and which keeps loops from
// vectorising.
#pragma once

#include <cmath>

#include "support/types.h"

namespace oarlock_cpu {

template <class T>
T times(T x, T y) {
  if constexpr (kIsComplex<T>) {
    return {x.real() * y.real() - x.imag() * y.imag(), x.real() * y.imag() + x.imag() * y.real()};
  } else {
    return x * y;
  }
}

// Smith's method, which avoids the overflow of squaring.
template <class T>
std::complex<T> quotient(std::complex<T> x, std::complex<T> y) {
  // Where the imaginary part of `y` is the larger, both numbers are turned by -i.
  const bool turns = std::abs(y.real()) < std::abs(y.imag());
  const T a = turns ? x.imag() : x.real();
  const T b = turns ? -x.real() : x.imag();
  const T c = turns ? y.imag() : y.real();
  const T d = turns ? -y.real() : y.imag();
  const T ratio = d == 0 ? d : d / c;
  const T scale = c + d * ratio;
  return {(a + b * ratio) / scale, (b - a * ratio) / scale};
}

}  // namespace oarlock_cpu
