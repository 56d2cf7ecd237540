// Takes the place of the backend's platform.cuh, so that the host's compiler builds the kernels.
#pragma once

#include <math.h>
#include <string.h>

#include "block.h"

#define OARLOCK_KERNEL(name, ...)                                                 \
  namespace oarlock_cuda {                                                        \
  extern "C" const HostKernel name = {                                            \
      [](const void* arguments) {                                                 \
        __VA_ARGS__::run(*static_cast<const __VA_ARGS__::Arguments*>(arguments)); \
      },                                                                          \
      sizeof(__VA_ARGS__::Arguments), kThreads};                                  \
  }

// Blocks run one after another.
#define __shared__ static

inline void __syncthreads() { standin_barrier(); }
inline unsigned __shfl_xor_sync(unsigned, unsigned value, int bits) {
  return standin_shuffle(value, bits);
}

inline unsigned __ballot_sync(unsigned, bool vote) { return standin_ballot(vote); }
inline void __syncwarp() { standin_ballot(false); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline unsigned atomicCAS(unsigned* target, unsigned expected, unsigned value) {
  return __sync_val_compare_and_swap(target, expected, value);
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return __uint128_t(a) * b >> 64;
}

inline float __double2float_rz(double x) {
  const float nearest = float(x);
  return fabs(nearest) > fabs(x) ? nextafterf(nearest, 0) : nearest;
}

template <class T>
T rsqrt(T x) {
  return 1 / sqrt(x);
}

template <class T>
void sincospi(T x, T* sine, T* cosine) {
  *sine = T(sinl(x * M_PIl));
  *cosine = T(cosl(x * M_PIl));
}

inline float float16_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_float16(float value) {
  return __builtin_bit_cast(unsigned short, _Float16(value));
}

inline unsigned short float_to_bfloat16(float value) {
  const unsigned bits = __builtin_bit_cast(unsigned, value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
