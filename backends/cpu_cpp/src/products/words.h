// Multiplying 32-bit words that each hold two or four numbers, and adding up within each lane.
//
// The instructions that only some processors of an instruction set have are written in assembly,
// so that the compiler cannot use them anywhere else. `has_vnni` and `has_bf16` guard them.
#pragma once

#include "support/simd.h"

namespace oarlock_cpu {

using Words = Vec<int32_t>;

inline Words as_words(Vec<float> bits) { return xsimd::bitwise_cast<int32_t>(bits); }
inline Vec<float> as_floats(Words bits) { return xsimd::bitwise_cast<float>(bits); }

// To the nearest integer with ties to even, in a form that compilers vectorise. Exact below 2**22.
inline float rounded(float x) { return (x + 0x1.8p23F) - 0x1.8p23F; }

// Two int16 by two int16.
struct Pairs {
  static Words add(Words sum, Words a, Words b) {
#if defined(__AVX512F__)
    return sum + Words(_mm512_madd_epi16(a, b));
#elif defined(__AVX2__)
    return sum + Words(_mm256_madd_epi16(a, b));
#elif defined(__SSE2__)
    return sum + Words(_mm_madd_epi16(a, b));
#elif defined(__aarch64__)
    const int16x8_t x = vreinterpretq_s16_s32(a);
    const int16x8_t y = vreinterpretq_s16_s32(b);
    const int32x4_t low = vmull_s16(vget_low_s16(x), vget_low_s16(y));
    return sum + Words(vpaddq_s32(low, vmull_high_s16(x, y)));
#else
    return sum + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
  }
};

#if defined(__AVX2__)
// Four uint8 of `a` by four int8 of `b`, which must be from -64 to 64 or else the sums saturate.
struct NarrowQuads {
  static Words add(Words sum, Words a, Words b) {
#if defined(__AVX512F__)
    return Pairs::add(sum, _mm512_maddubs_epi16(a, b), Words(0x10001));
#else
    return Pairs::add(sum, _mm256_maddubs_epi16(a, b), Words(0x10001));
#endif
  }
};
#endif

#if defined(__AVX512F__)
inline bool has_vnni() { return __builtin_cpu_supports("avx512vnni"); }
inline bool has_bf16() { return __builtin_cpu_supports("avx512bf16"); }

struct VnniPairs {
  static Words add(Words sum, Words a, Words b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.data) : "v"(a.data), "v"(b.data));
    return sum;
  }
};

// Four uint8 of `a` by any four int8 of `b`.
struct VnniQuads {
  static Words add(Words sum, Words a, Words b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.data) : "v"(a.data), "v"(b.data));
    return sum;
  }
};

// Two bfloat16 by two bfloat16, into a float. Subnormal numbers count as 0.
struct BFloatPairs {
  static Words add(Words sum, Words a, Words b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.data) : "v"(a.data), "v"(b.data));
    return sum;
  }
};
#endif

}  // namespace oarlock_cpu
