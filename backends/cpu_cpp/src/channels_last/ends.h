// What a fused convolution does to its images before it sums them, and to the sums afterwards.
#pragma once

#include "support/vector_math.h"

namespace oarlock_cpu::channels_last {

using V = Vec<float>;
inline constexpr int64_t kWidth = kLanes<float>;

// `leaky_relu(x, slope) * gate`. The gate has an element for each image and channel, or is null.
struct Prologue {
  bool is_needed() const { return gate != nullptr || slope != 1; }
  // Writes the pixels from `begin` to `end - 1` to `target`. An image has `area` of them.
  void apply(float* target, const float* x, int64_t channels, int64_t area, int64_t begin,
             int64_t end) const;

  const float* gate;
  float slope;
};

enum class Activation : uint8_t {
  None,
  LeakyRelu,
  HardSigmoid,
  HardSwish,
  Sigmoid,
  Silu,
  Tanh,
  Gelu,
  GeluTanh
};

// `activation(clip(sum * scale + bias + residual, low, high)) + addend`, with nulls left out.
// Kernels do as far as the clip while the sums are in registers, and then call `activate`.
struct Epilogue {
  bool clips() const { return low != -kInfinity<float> || high != kInfinity<float>; }
  // For `rows` runs of the output, `pitch` elements apart, the first of which begins at `start`.
  void activate(int64_t start, int64_t rows, int64_t pitch, int64_t length) const;

  float* output;
  const float* scale = nullptr;
  const float* bias = nullptr;
  const float* residual = nullptr;
  float low = -kInfinity<float>;
  float high = kInfinity<float>;
  Activation activation = Activation::None;
  float alpha = 0;
  float beta = 0;
  const float* addend = nullptr;
};

// The epilogue as far as the clip, for a vector of filters.
struct Finisher {
  Finisher(const Epilogue& epilogue, int64_t filter)
      : output(epilogue.output + filter),
        residual(epilogue.residual != nullptr ? epilogue.residual + filter : nullptr),
        scale(part_of(epilogue.scale, filter, kWidth, 1)),
        bias(part_of(epilogue.bias, filter, kWidth, 0)),
        low(epilogue.low),
        high(epilogue.high) {}

  // `place` is that of the pixel's first element.
  [[gnu::always_inline]] void finish(int64_t place, V sum) const {
    sum = xsimd::fma(sum, scale, bias);
    if (residual != nullptr) sum += load(residual + place);
    store(output + place, xsimd::min(xsimd::max(sum, low), high));
  }

  static V part_of(const float* values, int64_t first, int64_t count, float absent) {
    if (values == nullptr) return absent;
    return count >= kWidth ? load(values + first) : load_first(values + first, count);
  }

  float* output;
  const float* residual;
  V scale;
  V bias;
  V low;
  V high;
};

}  // namespace oarlock_cpu::channels_last
