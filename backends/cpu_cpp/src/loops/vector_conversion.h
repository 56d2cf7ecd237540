// The conversions that compilers vectorise badly. Each overload converts some leading elements just
// as `convert` does, but for the payload of a NaN, and returns how many.
#pragma once

#include "support/convert.h"
#include "support/simd.h"

namespace oarlock_cpu {

template <class To, class From>
int64_t convert_vectors(To* /*to*/, const From* /*from*/, int64_t /*count*/) {
  return 0;
}

#if defined(__AVX2__)

// Every processor with AVX2 has F16C.
[[gnu::target("f16c")]] inline int64_t convert_vectors(float* to, const Float16* from,
                                                       int64_t count) {
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
  }
  return i;
}

[[gnu::target("f16c")]] inline int64_t convert_vectors(Float16* to, const float* from,
                                                       int64_t count) {
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + 8 <= count; i += 8) {
    const __m256 x = _mm256_loadu_ps(from + i);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i),
                     _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }
  return i;
}

inline int64_t convert_vectors(float* to, const BFloat16* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = bit_cast<float>(uint32_t{from[i].bits} << 16);
  return count;
}

// It stops at a NaN, or where it would have to saturate.
inline int64_t convert_vectors(int32_t* to, const float* from, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m256i whole = _mm256_cvttps_epi32(_mm256_loadu_ps(from + i));
    if (_mm256_movemask_epi8(_mm256_cmpeq_epi32(whole, _mm256_set1_epi32(INT32_MIN))) != 0) break;
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i), whole);
  }
  return i;
}

inline int64_t convert_vectors(uint8_t* to, const float* from, int64_t count) {
  // The maximum makes a NaN 0.
  const auto whole = [](const float* x) {
    const __m256 positive = _mm256_max_ps(_mm256_loadu_ps(x), _mm256_setzero_ps());
    return _mm256_cvttps_epi32(_mm256_min_ps(positive, _mm256_set1_ps(255)));
  };
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  int64_t i = 0;
  for (; i + 32 <= count; i += 32) {
    const __m256i bytes =
        _mm256_packus_epi16(_mm256_packs_epi32(whole(from + i), whole(from + i + 8)),
                            _mm256_packs_epi32(whole(from + i + 16), whole(from + i + 24)));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_permutevar8x32_epi32(bytes, order));
  }
  return i;
}

// It stops at a NaN.
inline int64_t convert_vectors(BFloat16* to, const float* from, int64_t count) {
  const auto rounded = [](__m256 x) {
    const __m256i bits = _mm256_castps_si256(x);
    const __m256i is_odd = _mm256_srli_epi32(_mm256_slli_epi32(bits, 15), 31);
    const __m256i bias = _mm256_add_epi32(is_odd, _mm256_set1_epi32(0x7fff));
    return _mm256_srli_epi32(_mm256_add_epi32(bits, bias), 16);
  };
  int64_t i = 0;
  for (; i + 16 <= count; i += 16) {
    const __m256 low = _mm256_loadu_ps(from + i);
    const __m256 high = _mm256_loadu_ps(from + i + 8);
    if (_mm256_movemask_ps(_mm256_cmp_ps(low, high, _CMP_UNORD_Q)) != 0) break;
    const __m256i packed = _mm256_packus_epi32(rounded(low), rounded(high));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i), _mm256_permute4x64_epi64(packed, 0xd8));
  }
  return i;
}

#endif
#if defined(__AVX2__) && !defined(__AVX512F__)

// AVX2 converts only 32-bit integers, so these stop at the first that needs more.
inline int64_t convert_vectors(float* to, const int64_t* from, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m256 low = _mm256_loadu_ps(reinterpret_cast<const float*>(from + i));
    const __m256 high = _mm256_loadu_ps(reinterpret_cast<const float*>(from + i + 4));
    const __m256i lower = _mm256_castps_si256(_mm256_shuffle_ps(low, high, 0x88));
    const __m256i upper = _mm256_castps_si256(_mm256_shuffle_ps(low, high, 0xdd));
    if (_mm256_movemask_epi8(_mm256_cmpeq_epi32(_mm256_srai_epi32(lower, 31), upper)) != -1) break;
    _mm256_storeu_ps(to + i, _mm256_cvtepi32_ps(_mm256_permute4x64_epi64(lower, 0xd8)));
  }
  return i;
}

inline int64_t convert_vectors(int64_t* to, const float* from, int64_t count) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    const __m128i whole = _mm_cvttps_epi32(_mm_loadu_ps(from + i));
    if (_mm_movemask_epi8(_mm_cmpeq_epi32(whole, _mm_set1_epi32(INT32_MIN))) != 0) break;
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i), _mm256_cvtepi32_epi64(whole));
  }
  return i;
}

#endif

}  // namespace oarlock_cpu
