// Reading float16 and bfloat16 straight into vectors of floats.
#pragma once

#include "support/convert.h"
#include "support/simd.h"

namespace oarlock_cpu {

template <int FractionBits>
inline Vec<float> load_widened(const Half<FractionBits>* source) {
  [[maybe_unused]] constexpr bool kIsBrain = std::is_same_v<Half<FractionBits>, BFloat16>;
#if defined(__AVX512F__)
  const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source));
  if constexpr (kIsBrain) return __m512(_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16));
  return _mm512_cvtph_ps(halves);
#elif defined(__AVX2__)
  const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source));
  if constexpr (kIsBrain) return __m256(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
  __m256 widened;
  asm("vcvtph2ps %1, %0" : "=x"(widened) : "x"(halves));  // F16C, which comes with AVX2.
  return widened;
#elif defined(__aarch64__)
  const uint16x4_t halves = vld1_u16(&source->bits);
  if constexpr (kIsBrain) return vreinterpretq_f32_u32(vshll_n_u16(halves, 16));
  return vcvt_f32_f16(vreinterpret_f16_u16(halves));
#else
  float lanes[kLanes<float>];
  for (int i = 0; i < kLanes<float>; ++i) lanes[i] = convert<float, Half<FractionBits> >(source[i]);
  return load(lanes);
#endif
}

// As `at.read(row)`, for a row that may be in half precision.
template <class T, class Element>
inline Vec<T> read_widened(WholeVector<T> at, const Element* row) {
  if constexpr (std::is_same_v<T, Element>) return at.read(row);
  if constexpr (!std::is_same_v<T, Element>) return load_widened(row + at.offset);
}

template <class T, class Element>
inline Vec<T> read_widened(PartVector<T> at, const Element* row) {
  if constexpr (std::is_same_v<T, Element>) {
    return at.read(row);
  } else {
    Element lanes[kLanes<T>] = {};
    std::memcpy(lanes, row + at.offset, at.count * sizeof(Element));
    return load_widened(lanes);
  }
}

template <int FractionBits>
inline void widen_row(float* target, const Half<FractionBits>* source, int64_t length) {
  for_each_vector<float>(length, [=](auto at) { at.write(target, read_widened(at, source)); });
}

}  // namespace oarlock_cpu
