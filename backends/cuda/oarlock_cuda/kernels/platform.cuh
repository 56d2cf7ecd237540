// Everything specific to NVIDIA's compiler. Functions are device functions by default.
#pragma once

// Defines the entry point for a struct that has `Arguments` and a static `run`.
#define OARLOCK_KERNEL(name, ...)                                      \
  namespace oarlock_cuda {                                             \
  extern "C" __global__ void __launch_bounds__(kThreads)               \
      name(const __grid_constant__ __VA_ARGS__::Arguments arguments) { \
    __VA_ARGS__::run(arguments);                                       \
  }                                                                    \
  }

inline float float16_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

inline unsigned short float_to_float16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

inline unsigned short float_to_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}
