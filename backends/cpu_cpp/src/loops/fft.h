// Stockham's fast Fourier transform, of as many signals at once as a vector has lanes.
#pragma once

#include "support/call.h"
#include "support/simd.h"

namespace oarlock_cpu {

// One point of each signal.
template <class T>
struct Points {
  Vec<T> real;
  Vec<T> imag;
};

template <class T>
inline Points<T> operator*(Points<T> a, Points<T> b) {
  return {xsimd::fnma(a.imag, b.imag, a.real * b.real),
          xsimd::fma(a.imag, b.real, a.real * b.imag)};
}

template <class T>
inline Points<T> operator*(Points<T> a, std::complex<T> b) {
  return a * Points<T>{b.real(), b.imag()};
}

// The powers of `exp(-2j * pi / n)`, or of its conjugate. Each is a product from two short tables,
// which cost so little that no call keeps them for the next.
class UnitRoots {
 public:
  UnitRoots(const OarlockCall* call, int64_t n, bool inverse);

  bool is_allocated() const { return low_ != nullptr; }

  // For a power from 0 to `n - 1`.
  template <class T>
  std::complex<T> at(int64_t power) const {
    const std::complex<double> a = high_[power >> bits_];
    const std::complex<double> b = low_[power & ((int64_t{1} << bits_) - 1)];
    return {T(a.real() * b.real() - a.imag() * b.imag()),
            T(a.real() * b.imag() + a.imag() * b.real())};
  }

 private:
  int bits_ = 3;
  std::complex<double>* low_ = nullptr;
  std::complex<double>* high_ = nullptr;
};

// Whether a length has only prime factors that `transform_points` takes.
bool is_smooth(int64_t n);

// Gives the unscaled transform of `n` points, in `points` or in `spare`, and spoils the other.
// `roots` has the first `n` of UnitRoots, whose sign sets the direction.
template <class T>
Points<T>* transform_points(Points<T>* points, Points<T>* spare, int64_t n,
                            const std::complex<T>* roots);

}  // namespace oarlock_cpu
