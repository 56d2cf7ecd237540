// Vector maths where xsimd's is too slow, or wrong for some arguments.
// The coefficients are weighted fits; tests/cpu_cpp/test_accuracy.py checks the error bounds.
#pragma once

#include <array>
#include <cmath>

#include "support/simd.h"

namespace oarlock_cpu {

// Coefficients run from the constant term up. Even and odd terms form two chains, to halve latency.
template <class T, size_t Count>
[[gnu::always_inline]] inline Vec<T> polynomial(Vec<T> x,
                                                const std::array<T, Count>& coefficients) {
  const Vec<T> square = x * x;
  Vec<T> chains[2];
  chains[(Count - 1) % 2] = coefficients[Count - 1];
  chains[Count % 2] = coefficients[Count - 2];
#pragma GCC unroll 24
  for (int i = int(Count) - 3; i >= 0; --i) {
    chains[i % 2] = xsimd::fma(chains[i % 2], square, Vec<T>(coefficients[i]));
  }
  return xsimd::fma(chains[1], x, chains[0]);
}

// xsimd's min and max return their first argument if it is NaN.
template <class T>
inline Vec<T> clamp(Vec<T> x, T low, T high) {
  return xsimd::min(xsimd::max(x, Vec<T>(low)), Vec<T>(high));
}

template <class T>
std::array<T, kLanes<T>> lanes_of(Vec<T> values) {
  std::array<T, kLanes<T>> lanes;
  store(lanes.data(), values);
  return lanes;
}

// Replaces the lanes of `result` that are `in_doubt` with what the scalar function gives for them.
template <class T, class Function, class... Vectors>
inline Vec<T> repaired(Vec<T> result, xsimd::batch_bool<T> in_doubt, Function exact,
                       Vectors... arguments) {
  if (__builtin_expect(xsimd::none(in_doubt), 1)) return result;
  auto results = lanes_of(result);
  for (uint64_t left = in_doubt.mask(); left != 0; left &= left - 1) {
    const int lane = __builtin_ctzll(left);
    results[lane] = exact(lanes_of(arguments)[lane]...);
  }
  return load(results.data());
}

template <class T>
struct ExpConstants;

template <>
struct ExpConstants<float> {
  static constexpr float kLn2High = 0.693359375F;  // Short enough for exact products.
  static constexpr float kLn2Low = -2.12194440e-4F;
  static constexpr float kZeroBelow = -104;
  static constexpr float kSubnormalBelow = -87.3F;
  static constexpr float kInfiniteAbove = 89;
  // (expm1(r) - r) / r**2 for |r| <= log(2) / 2.
  static constexpr std::array<float, 5> kSeries = {0.49999997F, 0.166665435F, 0.0416672006F,
                                                   0.00836654101F, 0.00138825236F};
};

template <>
struct ExpConstants<double> {
  static constexpr double kLn2High = 0.693145751953125;
  static constexpr double kLn2Low = 1.42860682030941723212e-6;
  static constexpr double kZeroBelow = -746;
  static constexpr double kSubnormalBelow = -708;
  static constexpr double kInfiniteAbove = 710;
  static constexpr std::array<double, 12> kSeries = [] {
    std::array<double, 12> taylor{};
    double factorial = 1;
    for (size_t i = 0; i < taylor.size(); ++i) taylor[i] = 1 / (factorial *= double(i + 2));
    return taylor;
  }();
};

// exp(x) as `2**exponent * (1 + fraction)`.
template <class T>
struct SplitExp {
  using Int = BitsOf<T>;
  static constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  static constexpr Int kBias = std::numeric_limits<T>::max_exponent - 1;
  // Adding this rounds to an integer, and leaves that integer plus the bias in the low bits.
  static constexpr T kRounder = T(3 * (Int{1} << (kFractionBits - 1)) + kBias);

  [[gnu::always_inline]] explicit SplitExp(Vec<T> x) {
    using Constants = ExpConstants<T>;
    exponent = xsimd::fma(x, Vec<T>(T(1.4426950408889634)), Vec<T>(kRounder)) - kRounder;
    Vec<T> rest = xsimd::fnma(exponent, Vec<T>(Constants::kLn2High), x);
    rest = xsimd::fnma(exponent, Vec<T>(Constants::kLn2Low), rest);
    fraction = xsimd::fma(rest * rest, polynomial(rest, Constants::kSeries), rest);
  }

  // 2**power, rounded to an integer in the range of normal numbers.
  static Vec<T> power_of_two(Vec<T> power) {
    return xsimd::bitwise_cast<T>(xsimd::bitwise_cast<Int>(power + kRounder) << kFractionBits);
  }

  Vec<T> exponent;
  Vec<T> fraction;
};

template <class T>
[[gnu::always_inline]] inline Vec<T> vector_exp(Vec<T> x) {
  using Split = SplitExp<T>;
  const Split split(clamp(x, ExpConstants<T>::kZeroBelow, ExpConstants<T>::kInfiniteAbove));
  // Scaling in two steps reaches the subnormals and infinity.
  const Vec<T> half =
      xsimd::fma(split.exponent, Vec<T>(T(0.5)), Vec<T>(Split::kRounder)) - Split::kRounder;
  const Vec<T> scale = Split::power_of_two(half);
  return xsimd::fma(split.fraction, scale, scale) * Split::power_of_two(split.exponent - half);
}

// For x <= 0. Gives zero in place of subnormals, which are slow on many processors.
template <class T>
[[gnu::always_inline]] inline Vec<T> exp_of_negative(Vec<T> x) {
  const SplitExp<T> split(x);
  const Vec<T> scale = SplitExp<T>::power_of_two(split.exponent);
  return xsimd::select(x < ExpConstants<T>::kSubnormalBelow, Vec<T>(T(0)),
                       xsimd::fma(split.fraction, scale, scale));
}

// For |x| <= 80.
template <class T>
[[gnu::always_inline]] inline Vec<T> bounded_expm1(Vec<T> x) {
  const SplitExp<T> split(x);
  const Vec<T> scale = SplitExp<T>::power_of_two(split.exponent);
  return xsimd::fma(split.fraction, scale, scale - T(1));
}

template <class T>
[[gnu::always_inline]] inline Vec<T> vector_expm1(Vec<T> x) {
  const Vec<T> result = xsimd::copysign(bounded_expm1(clamp<T>(x, -80, 80)), x);
  return repaired(result, x > T(80), [](T item) { return std::expm1(item); }, x);
}

template <class T>
[[gnu::always_inline]] inline Vec<T> vector_tanh(Vec<T> x) {
  const Vec<T> grown = bounded_expm1(xsimd::min(xsimd::abs(x + x), Vec<T>(T(40))));
  return xsimd::copysign(grown / (grown + T(2)), x);
}

template <class T>
[[gnu::always_inline]] inline Vec<T> vector_sigmoid(Vec<T> x) {
  const Vec<T> small = vector_exp(-xsimd::abs(x));
  return xsimd::select(x < T(0), small, Vec<T>(T(1))) / (small + T(1));
}

// -log(erfc(a)) / a, for a from 0 to kErfReach, beyond which erf rounds to 1.
template <class T>
inline constexpr T kErfReach = sizeof(T) == 4 ? 4 : 6;
inline constexpr std::array<float, 8> kErfcDecayOfFloats = {
    1.12837923F,     0.636616468F, 0.102814451F,  -0.0193218309F,
    0.000205872784F, 0.001251637F, -0.000380963F, 4.07029256e-05F};
inline constexpr std::array<double, 24> kErfcDecayOfDoubles = {
    1.1283791670955126,      0.6366197723675967,      0.1027726033009671,
    -0.01912844698474857,    -0.0002091949587039408,  0.0016962084675285415,
    -0.000590136449392475,   2.5918700490037054e-05,  6.438384832301255e-05,
    -2.9504702082437954e-05, 3.0641545400274914e-06,  3.2552089410436403e-06,
    -2.1487354314276036e-06, 6.513531871958449e-07,   -5.819220568782043e-08,
    -4.44325941743997e-08,   2.6846692241368116e-08,  -8.562998671621357e-09,
    1.8709586597282965e-09,  -2.9384975749723027e-10, 3.291226588764762e-11,
    -2.508194617234242e-12,  1.1685455096266673e-13,  -2.5142536894182296e-15};

template <class T>
[[gnu::always_inline]] inline Vec<T> log_erfc(Vec<T> a) {
  a = xsimd::min(a, Vec<T>(kErfReach<T>));
  if constexpr (sizeof(T) == 4) return -a * polynomial(a, kErfcDecayOfFloats);
  if constexpr (sizeof(T) == 8) return -a * polynomial(a, kErfcDecayOfDoubles);
}

template <class T>
[[gnu::always_inline]] inline Vec<T> vector_erf(Vec<T> x) {
  return xsimd::copysign(bounded_expm1(log_erfc(xsimd::abs(x))), x);
}

// The chance that a standard normal variable exceeds `a`, for a >= 0.
[[gnu::always_inline]] inline Vec<float> normal_tail(Vec<float> a) {
  // Its logarithm for a from 0 to 13. Beyond that this keeps falling, as it should.
  static constexpr std::array<float, 11> kLogTail = {
      -0.693147123F,    -0.797888994F,   -0.318265796F,    -0.0364958942F,
      0.0050604837F,    -0.00022152481F, -8.00291309e-05F, 1.92542902e-05F,
      -1.94548352e-06F, 9.6330119e-08F,  -1.8981734e-09F};
  return exp_of_negative(polynomial(a, kLogTail));
}

[[gnu::always_inline]] inline Vec<double> normal_tail(Vec<double> a) {
  // The tail times (a + 5) * exp(a * a / 2), in terms of (a - 5) / (a + 5), for a from 0 to 40.
  static constexpr std::array<double, 22> kScaledTail = {
      0.769193049750063,      -0.6653825028900567,     0.49530561596997386,
      -0.31353315667129955,   0.16502036617051113,     -0.06911863870640436,
      0.020795066797416595,   -0.0029933767701593532,  -0.0007978693739469138,
      0.0005448990707733159,  -5.937586780212169e-05,  -4.976288868029808e-05,
      1.6681694446690882e-05, 3.981274923141603e-06,   -2.770264894685992e-06,
      -3.376318795644607e-07, 4.343124300104718e-07,   4.385236079192329e-08,
      -6.65400740125251e-08,  -1.0623937439932971e-08, 7.573702456952603e-09,
      2.2061860857956886e-09};
  const Vec<double> share = 1.0 / (a + 5.0);
  return polynomial((a - 5.0) * share, kScaledTail) * share * exp_of_negative(-0.5 * a * a);
}

// gelu(x) is x or 0, less |x| times a tail that is zero well before this.
template <class T>
inline constexpr T kGeluReach = 40;

template <class T>
[[gnu::always_inline]] inline Vec<T> vector_gelu(Vec<T> x) {
  const Vec<T> a = xsimd::min(xsimd::abs(x), Vec<T>(kGeluReach<T>));
  return xsimd::fnma(a, normal_tail(a), xsimd::max(x, Vec<T>(T(0))));
}

template <class T>
[[gnu::always_inline]] inline Vec<T> vector_gelu_tanh(Vec<T> x) {
  constexpr T kSlope = -2 * 0.79788456080286536;
  const Vec<T> a = xsimd::min(xsimd::abs(x), Vec<T>(kGeluReach<T>));
  const Vec<T> odds =
      exp_of_negative(a * xsimd::fma(a * a, Vec<T>(T(kSlope * 0.044715)), Vec<T>(kSlope)));
  return xsimd::fnma(a, odds / (odds + T(1)), xsimd::max(x, Vec<T>(T(0))));
}

}  // namespace oarlock_cpu
