// Winograd's F(4x4, 3x3): a tile of 4 by 4 results takes 36 products for each channel and filter,
// in place of 144. Polynomials are evaluated at 0, A, -A, B, -B and infinity, multiplied, and
// rebuilt.
#pragma once

#include "images/windows.h"
#include "support/simd.h"

namespace oarlock_cpu::winograd {

using V = Vec<float>;
inline constexpr int64_t kWidth = kLanes<float>;
inline constexpr int64_t kTile = 4;
inline constexpr int64_t kSide = 6;
inline constexpr int64_t kPoints = kSide * kSide;

// These points have far less rounding error than the usual 1 and 2, and exact powers too.
inline constexpr float kA = 0.625F;
inline constexpr float kB = 1.5F;
inline constexpr float kAA = kA * kA;
inline constexpr float kBB = kB * kB;

// A transformed weight is four times as large. Beyond this size, recomputing it a block of channels
// at a time is faster than reading it from memory.
inline constexpr int64_t kMostStoredBytes = 3 << 20;
inline constexpr int64_t kBlockChannels = 64;

// Each transform works along one axis, from `in(i)` to `out(i, value)`.
inline constexpr auto kTransformImage = [](auto in, auto out) {
  const V d1 = in(1);
  const V d2 = in(2);
  const V d3 = in(3);
  const V d4 = in(4);
  out(0, xsimd::fma(V(kAA * kBB), in(0), xsimd::fnma(V(kAA + kBB), d2, d4)));
  const auto pair = [&](int index, float point, float other_squared) {
    const V even = xsimd::fnma(V(other_squared), d2, d4);
    const V odd = xsimd::fnma(V(other_squared), d1, d3);
    out(index, xsimd::fma(V(point), odd, even));
    out(index + 1, xsimd::fnma(V(point), odd, even));
  };
  pair(1, kA, kBB);
  pair(3, kB, kAA);
  out(5, xsimd::fma(V(kAA * kBB), d1, xsimd::fnma(V(kAA + kBB), d3, in(5))));
};

inline constexpr auto kTransformFilter = [](auto in, auto out) {
  const V g0 = in(0);
  const V g1 = in(1);
  const V g2 = in(2);
  out(0, g0);
  const auto pair = [&](int index, float point) {
    const V even = xsimd::fma(V(point * point), g2, g0);
    out(index, xsimd::fma(V(point), g1, even));
    out(index + 1, xsimd::fnma(V(point), g1, even));
  };
  pair(1, kA);
  pair(3, kB);
  out(5, g2);
};

// The divisors of the interpolation are here, where they are applied least often.
inline constexpr auto kTransformSums = [](auto in, auto out) {
  constexpr double kAtA = 0.5 / (double{kAA} * (kAA - kBB));
  constexpr double kAtB = 0.5 / (double{kBB} * (kBB - kAA));
  const V even_a = in(1) + in(2);
  const V odd_a = in(1) - in(2);
  const V even_b = in(3) + in(4);
  const V odd_b = in(3) - in(4);
  const auto times = [](double factor, V value, V addend) {
    return xsimd::fma(V(float(factor)), value, addend);
  };
  out(0, times(kAtA, even_a, times(kAtB, even_b, in(0) * (1 / (kAA * kBB)))));
  out(1, times(kAtA * kA, odd_a, odd_b * float(kAtB * kB)));
  out(2, times(kAtA * kAA, even_a, even_b * float(kAtB * kBB)));
  out(3, times(kAtA * kAA * kA, odd_a, times(kAtB * kBB * kB, odd_b, in(5))));
};

// Applies a transform down and then across, from `in(row, column)` to `out(row, column, value)`.
template <int From, int To, class Transform, class In, class Out>
[[gnu::always_inline]] inline void transform_square(Transform transform, In in, Out out) {
  V halfway[To][From];
#pragma GCC unroll 6
  for (int column = 0; column < From; ++column) {
    transform([&](int row) { return in(row, column); },
              [&](int row, V value) { halfway[row][column] = value; });
  }
#pragma GCC unroll 6
  for (int row = 0; row < To; ++row) {
    transform([&](int column) { return halfway[row][column]; },
              [&](int column, V value) { out(row, column, value); });
  }
}

// The distance between the matrices of two points: an odd number of cache lines, so that the 36
// fall into different sets of the cache.
inline int64_t point_pitch(int64_t size) { return (ceil_div(size, 16) | 1) * 16; }

// Takes the values of the 36 points in turn, and stores them `pitch` elements apart.
inline auto store_by_point(float* target, int64_t pitch) {
  return [target, pitch](int /*row*/, int /*column*/, V value) mutable {
    store(target, value);
    target += pitch;
    asm("" : "+r"(target));  // Stops the compiler from spilling all 36 addresses to the stack.
  };
}

// From some channels of a packed panel, to a row of the panel's width for each point and channel.
[[gnu::flatten]] inline void transform_filters(float* target, int64_t pitch, const float* packed,
                                               int64_t width, int64_t channels) {
  for (; channels > 0; --channels, packed += 8 * width) {
    for (const float* end = packed + width; packed != end; packed += kWidth, target += kWidth) {
      transform_square<3, kSide>(
          kTransformFilter,
          [&](int row, int column) { return load(packed + (row * 3 + column) * width); },
          store_by_point(target, pitch));
    }
  }
}

inline int64_t tiles_along(const Slide& slide) { return ceil_div(slide.windows, kTile); }

// Whether the method can compute these windows.
inline bool suits(const Slide& slide) {
  // A window that is all padding gives an exact zero.
  return slide.taps == 3 && slide.stride == 1 && slide.dilation == 1 &&
         std::max(slide.before, slide.after) < slide.taps && slide.length > 0;
}

}  // namespace oarlock_cpu::winograd
