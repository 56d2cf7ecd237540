#include "loops/fft.h"

#include <cmath>

namespace oarlock_cpu {
namespace {

// A butterfly's cost for each point grows with its radix. Past this, Bluestein's method is quicker.
constexpr int kLargestRadix = 61;

// Exact at quarter turns, and as accurate near them as near 0.
std::complex<double> unit_root(int64_t power, int64_t n, bool inverse) {
  const int64_t quarters = (8 * power + n) / (2 * n);
  const double angle = M_PI_2 * double(4 * power - quarters * n) / double(n);
  std::complex<double> root(std::cos(angle), std::sin(angle));
  for (int64_t i = 0; i < quarters; ++i) root = {-root.imag(), root.real()};
  return inverse ? root : std::conj(root);
}

template <class T>
Points<T> operator+(Points<T> a, Points<T> b) {
  return {a.real + b.real, a.imag + b.imag};
}

template <class T>
Points<T> operator-(Points<T> a, Points<T> b) {
  return {a.real - b.real, a.imag - b.imag};
}

// `a + 1j * b` and `a - 1j * b`.
template <class T>
std::array<Points<T>, 2> plus_and_minus_i(Points<T> a, Points<T> b) {
  return {{{a.real - b.imag, a.imag + b.real}, {a.real + b.imag, a.imag - b.real}}};
}

template <class T>
Points<T> plus_scaled(Points<T> total, Points<T> term, T factor) {
  return {xsimd::fma(term.real, Vec<T>(factor), total.real),
          xsimd::fma(term.imag, Vec<T>(factor), total.imag)};
}

// Calls `put(k, sum)` with the transform of `radix` points that lie `gap` apart. `Radix` is that
// number, or 0 for an odd one that only a run knows. `turns` has the roots of unity of that order.
template <int Radix, class T, class Put>
[[gnu::always_inline]] inline void butterfly(const Points<T>* x, int64_t gap, int radix,
                                             const std::complex<T>* turns, Put put) {
  if constexpr (Radix == 2) {
    put(0, x[0] + x[gap]);
    put(1, x[0] - x[gap]);
  } else if constexpr (Radix == 4) {
    const int64_t ahead = turns[1].imag() > 0 ? gap : 3 * gap;
    const Points<T> even = x[0] + x[2 * gap];
    const Points<T> odd = x[gap] + x[3 * gap];
    const auto [first, third] = plus_and_minus_i(x[0] - x[2 * gap], x[ahead] - x[4 * gap - ahead]);
    put(0, even + odd);
    put(1, first);
    put(2, even - odd);
    put(3, third);
  } else {
    constexpr int kMostPairs = (Radix > 0 ? Radix : kLargestRadix) / 2;
    Points<T> sums[kMostPairs];
    Points<T> differences[kMostPairs];
    const Points<T> origin = x[0];
    Points<T> total = origin;
#pragma GCC unroll 2
    for (int j = 1; j <= radix / 2; ++j) {
      sums[j - 1] = x[j * gap] + x[(radix - j) * gap];
      differences[j - 1] = x[j * gap] - x[(radix - j) * gap];
      total = total + sums[j - 1];
    }
    put(0, total);
#pragma GCC unroll 2
    for (int k = 1; k <= radix / 2; ++k) {
      Points<T> cosines = origin;
      Points<T> sines{T(0), T(0)};
      int turn = 0;
#pragma GCC unroll 2
      for (int j = 0; j < radix / 2; ++j) {
        turn += turn + k < radix ? k : k - radix;
        cosines = plus_scaled(cosines, sums[j], turns[turn].real());
        sines = plus_scaled(sines, differences[j], turns[turn].imag());
      }
      const auto [rising, falling] = plus_and_minus_i(cosines, sines);
      put(k, rising);
      put(radix - k, falling);
    }
  }
}

// Splits each of `done` interleaved transforms into `radix` shorter ones.
template <int Radix, class T>
[[gnu::noinline]] void run_pass(const Points<T>* __restrict from, Points<T>* __restrict to,
                                int64_t n, int64_t done, int given_radix,
                                const std::complex<T>* __restrict roots) {
  const int radix = Radix > 0 ? Radix : given_radix;
  const int64_t gap = n / radix;
  std::complex<T> turns[Radix > 0 ? Radix : kLargestRadix];
  for (int k = 0; k < radix; ++k) turns[k] = roots[k * gap];
  for (int64_t i = 0; i < done; ++i) {
    butterfly<Radix>(from + i, gap, radix, turns,
                     [=](int k, Points<T> sum) { to[i + k * done] = sum; });
  }
  for (int64_t start = done; start < gap; start += done) {
    for (int64_t i = 0; i < done; ++i) {
      butterfly<Radix>(from + start + i, gap, radix, turns, [=](int k, Points<T> sum) {
        to[radix * start + i + k * done] = k == 0 ? sum : sum * roots[k * start];
      });
    }
  }
}

}  // namespace

UnitRoots::UnitRoots(const OarlockCall* call, int64_t n, bool inverse) {
  while ((n - 1) >> bits_ >> bits_ != 0) ++bits_;
  const int64_t step = int64_t{1} << bits_;
  low_ = scratch<std::complex<double>>(call, 2 * step);
  if (low_ == nullptr) return;
  high_ = low_ + step;
  for (int64_t i = 0; i < std::min(step, n); ++i) low_[i] = unit_root(i, n, inverse);
  for (int64_t i = 0; i * step < n; ++i) high_[i] = unit_root(i * step, n, inverse);
}

bool is_smooth(int64_t n) {
  for (int factor = 2; factor <= kLargestRadix && n > 1; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

template <class T>
Points<T>* transform_points(Points<T>* points, Points<T>* spare, int64_t n,
                            const std::complex<T>* roots) {
  for (int64_t done = 1; done < n; std::swap(points, spare)) {
    const int64_t left = n / done;
    int radix = left % 4 == 0 ? 4 : 2;
    while (left % radix != 0) ++radix;
    const auto pass = radix == 4   ? run_pass<4, T>
                      : radix == 2 ? run_pass<2, T>
                      : radix == 3 ? run_pass<3, T>
                      : radix == 5 ? run_pass<5, T>
                                   : run_pass<0, T>;
    pass(points, spare, n, done, radix, roots);
    done *= radix;
  }
  return points;
}

template Points<float>* transform_points(Points<float>*, Points<float>*, int64_t,
                                         const std::complex<float>*);
template Points<double>* transform_points(Points<double>*, Points<double>*, int64_t,
                                          const std::complex<double>*);

}  // namespace oarlock_cpu
