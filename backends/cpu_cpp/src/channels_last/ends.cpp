#include "channels_last/ends.h"

#include <utility>

namespace oarlock_cpu::channels_last {
namespace {

V leaky(V x, float slope) { return xsimd::select(x > V(0.0F), x, x * slope); }

// Coefficients run from the constant term up.
template <class... Others>
[[gnu::always_inline]] inline V horner([[maybe_unused]] V x, float first, Others... others) {
  if constexpr (sizeof...(others) == 0) {
    return first;
  } else {
    return xsimd::fma(horner(x, others...), x, V(first));
  }
}

// `2**power`, for powers from -126 to 127.
[[gnu::always_inline]] inline V power_of_two(V power) {
  using Split = SplitExp<float>;
  const V rounded = power + Split::kRounder;
  const V rest = power - (rounded - Split::kRounder);
  const V near_one =
      horner(rest, 1.0F, 0.693146978F, 0.24022242F, 0.0555073376F, 0.00967151802F, 0.00132647429F);
  return near_one *
         xsimd::bitwise_cast<float>(xsimd::bitwise_cast<int32_t>(rounded) << Split::kFractionBits);
}

// These two are quicker than the ops' formulas, and leave out the far tails, where a result is
// nothing beside the rounding errors of the sum.

// `numerator / (1 + exp(-x))`.
[[gnu::always_inline]] inline V logistic(V numerator, V x) {
  constexpr float kReach = 60;
  const V odds = power_of_two(xsimd::min(x, V(kReach)) * -1.44269504F);
  return xsimd::select(x < V(-kReach), V(0.0F), numerator / (odds + 1.0F));
}

[[gnu::always_inline]] inline V gelu(V x) {
  const V a = xsimd::min(xsimd::abs(x), V(10.0F));
  // The normal distribution's tail, to within 2e-7.
  const V tail = power_of_two(horner(a, -0.999999694F, -1.15112205F, -0.459060253F, -0.0529654119F,
                                     0.00775444011F, -0.000658622329F, 1.91779718e-05F));
  return xsimd::fnma(a, tail, xsimd::max(x, V(0.0F)));
}

template <class Formula>
[[gnu::flatten]] void map_rows(float* row, int64_t rows, int64_t pitch, int64_t length,
                               Formula formula) {
  // A formula is one long chain of steps, so several side by side keep the processor busier.
  constexpr int kAbreast = 4;
  for (; rows > 0; --rows, row += pitch) {
    int64_t done = 0;
    for (; done + kAbreast * kWidth <= length; done += kAbreast * kWidth) {
      V results[kAbreast];
#pragma GCC unroll 4
      for (int i = 0; i < kAbreast; ++i) results[i] = formula(load(row + done + i * kWidth));
#pragma GCC unroll 4
      for (int i = 0; i < kAbreast; ++i) store(row + done + i * kWidth, results[i]);
    }
    for_each_vector<float>(
        length - done, [&, rest = row + done](auto at) { at.write(rest, formula(at.read(rest))); });
  }
}

}  // namespace

void Prologue::apply(float* target, const float* x, int64_t channels, int64_t area, int64_t begin,
                     int64_t end) const {
  const float negative = slope;
  x += begin * channels;
  if (gate == nullptr) {
    return for_each_vector<float>((end - begin) * channels,
                                  [=](auto at) { at.write(target, leaky(at.read(x), negative)); });
  }
  while (begin < end) {
    const int64_t image = begin / area;
    const float* const factors = gate + image * channels;
    for (const int64_t stop = std::min(end, (image + 1) * area); begin < stop; ++begin) {
      for_each_vector<float>(channels, [=](auto at) {
        const V value = at.read(x);
        at.write(target, (negative == 1 ? value : leaky(value, negative)) * at.read(factors));
      });
      x += channels;
      target += channels;
    }
  }
}

void Epilogue::activate(int64_t start, int64_t rows, int64_t pitch, int64_t length) const {
  if (pitch == length) length *= std::exchange(rows, 1);
  const auto map = [&](auto formula) { map_rows(output + start, rows, pitch, length, formula); };
  switch (activation) {
    case Activation::None: break;
    case Activation::LeakyRelu: map([slope = alpha](V x) { return leaky(x, slope); }); break;
    case Activation::HardSigmoid:
      map([slope = alpha, offset = beta](V x) { return clamp(x * slope + offset, 0.0F, 1.0F); });
      break;
    case Activation::HardSwish:
      map([](V x) {
        const V bounded = xsimd::max(x, V(-3.0F));
        return bounded * xsimd::min((bounded + 3.0F) * (1.0F / 6), V(1.0F));
      });
      break;
    case Activation::Sigmoid: map([](V x) { return logistic(1.0F, x); }); break;
    case Activation::Silu: map([](V x) { return logistic(x, x); }); break;
    case Activation::Tanh: map([](V x) { return vector_tanh(x); }); break;
    case Activation::Gelu: map([](V x) { return gelu(x); }); break;
    case Activation::GeluTanh: map([](V x) { return vector_gelu_tanh(x); }); break;
  }
  for (; addend != nullptr && rows > 0; --rows, start += pitch) {
    for_each_vector<float>(length, [row = output + start, terms = addend + start](auto at) {
      at.write(row, at.read(row) + at.read(terms));
    });
  }
}

}  // namespace oarlock_cpu::channels_last
