// x ** y as exp(y * log|x|). The product needs more digits than the result has, so floats are
// computed in doubles, and doubles in pairs of them.
#include "loops/power.h"

#include "support/vector_math.h"

namespace oarlock_cpu {
namespace {

using Doubles = Vec<double>;

// The series of (2 * atanh(s) - 2 * s) / s**3, in s**2.
template <size_t Count>
constexpr std::array<double, Count> kAtanhSeries = [] {
  std::array<double, Count> terms{};
  for (size_t i = 0; i < Count; ++i) terms[i] = 2 / double(2 * i + 3);
  return terms;
}();

// A positive, normal number as `2**exponent * mantissa`, with the mantissa within sqrt(2) of 1.
struct Factored {
  explicit Factored(Doubles x) {
    constexpr uint64_t kOne = 0x3ff0000000000000;
    constexpr uint64_t kRootOfHalf = 0x3fe6a09e667f3bcd;
    constexpr uint64_t kTwoTo52 = 0x4330000000000000;
    const Vec<uint64_t> bits = xsimd::bitwise_cast<uint64_t>(x);
    const Vec<uint64_t> biased = (bits + (kOne - kRootOfHalf)) >> 52;
    exponent = xsimd::bitwise_cast<double>(biased | kTwoTo52) - (0x1p52 + 1023);
    mantissa = xsimd::bitwise_cast<double>(bits - (biased << 52) + kOne);
  }

  Doubles exponent;
  Doubles mantissa;
};

// `a + b`, and what rounding took from that. `a` is 0, or at least as large as `b`.
std::array<Doubles, 2> exact_sum(Doubles a, Doubles b) {
  const Doubles sum = a + b;
  return {sum, a - sum + b};
}

// A magnitude raised to `y`, and the lanes in which that can be trusted.
struct Raised {
  Doubles value;
  xsimd::batch_bool<double> is_sure;
};

Raised raised_for_floats(Doubles size, Doubles y) {
  const Factored parts(size);
  const Doubles s = (parts.mantissa - 1.0) / (parts.mantissa + 1.0);
  const Doubles series = xsimd::fma(s * s, polynomial(s * s, kAtanhSeries<6>), Doubles(2.0));
  const Doubles log = xsimd::fma(parts.exponent, Doubles(M_LN2), s * series);
  const SplitExp<double> split(clamp(y * log, -200.0, 200.0));
  const Doubles scale = SplitExp<double>::power_of_two(split.exponent);
  return {xsimd::fma(split.fraction, scale, scale), xsimd::batch_bool<double>(true)};
}

// Requires fused multiply-adds.
Raised raised_for_doubles(Doubles size, Doubles y) {
  using Constants = ExpConstants<double>;
  const Factored parts(size);
  const Doubles above = parts.mantissa - 1.0;
  const Doubles share = 1.0 / (above + 2.0);
  const Doubles s = above * share;
  const Doubles s_low = xsimd::fnma(s, above, xsimd::fnma(s, Doubles(2.0), above)) * share;
  const Doubles tail = s * (s * s) * polynomial(s * s, kAtanhSeries<11>);
  const auto [leading, lost] = exact_sum(parts.exponent * Constants::kLn2High, s + s);
  const Doubles small = xsimd::fma(parts.exponent, Doubles(Constants::kLn2Low), tail);
  const auto [log, rounded_off] = exact_sum(leading, small);
  const Doubles log_low = lost + rounded_off + (s_low + s_low) * xsimd::fma(s, s, Doubles(1.0));
  const Doubles t = y * log;
  const Doubles t_low = xsimd::fma(y, log_low, xsimd::fms(y, log, t));

  const Doubles exponent = xsimd::nearbyint(t * M_LOG2E);
  const Doubles rest = xsimd::fnma(exponent, Doubles(Constants::kLn2High), t);
  const Doubles shift = xsimd::fnma(exponent, Doubles(Constants::kLn2Low), t_low);
  const Doubles r = rest + shift;
  const Doubles curve = r * r * polynomial(r, Constants::kSeries);
  const auto [whole, fraction] = exact_sum(Doubles(1.0), r);
  const Doubles unscaled = whole + (xsimd::fma(rest - r + shift, whole, fraction) + curve);
  // `small` is rounded like any double, and `y` magnifies that.
  return {unscaled * SplitExp<double>::power_of_two(exponent),
          xsimd::abs(t) < 700.0 && xsimd::abs(y * tail) < 0.04 && xsimd::abs(y) < 0x1p40};
}

template <Raised (*Raise)(Doubles, Doubles)>
constexpr auto kPower = [](Doubles x, Doubles y) {
  const Doubles size = xsimd::abs(x);
  auto [value, is_sure] = Raise(size, y);
  is_sure = is_sure && size >= std::numeric_limits<double>::min() && size < kInfinity<double>;
  const auto vanishes = size == 0.0 && y > 0.0;
  value = xsimd::select(vanishes, Doubles(0.0), value);
  const auto is_whole = xsimd::trunc(y) == y;
  const auto is_odd = is_whole && xsimd::trunc(y * 0.5) != y * 0.5;
  value = xsimd::select(is_odd, xsimd::copysign(value, x), value);
  value = xsimd::select(x < 0.0 && !is_whole, Doubles(NAN), value);
  return repaired(
      value, !((is_sure || vanishes) && xsimd::abs(y) < kInfinity<double>),
      [](double a, double b) { return std::pow(a, b); }, x, y);
};

void power_of_floats(void* output, const Rows& inputs, int64_t count) {
  constexpr int64_t kBlock = 256;
  alignas(64) double wide[2][kBlock];
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t length = std::min(kBlock, count - start);
    for (int i = 0; i < 2; ++i)
      std::copy_n(static_cast<const float*>(inputs[i]) + start, length, wide[i]);
    kVectorMap<kPower<raised_for_floats>, double, 1>.loop(wide[0], {wide[0], wide[1]}, length);
    std::transform(wide[0], wide[0] + length, static_cast<float*>(output) + start,
                   [](double value) { return float(value); });
  }
}

constexpr Map kPowerOfFloats{power_of_floats, 24, nullptr, nullptr, true};
constexpr auto kLibraryPower = [](double x, double y) { return std::pow(x, y); };

}  // namespace

template <>
const Map& power_map<float>() {
  return kPowerOfFloats;
}

template <>
const Map& power_map<double>() {
  return kHasFusedMultiplyAdd ? kVectorMap<kPower<raised_for_doubles>, double, 24>
                              : kScalarMap<kLibraryPower, double, 48>;
}

}  // namespace oarlock_cpu
