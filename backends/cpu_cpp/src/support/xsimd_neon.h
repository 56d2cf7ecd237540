// On AArch64, xsimd 14 divides and takes square roots of floats with 32-bit Arm's estimates, rounds
// fnma twice, and floors -0 to +0. These use the exact instructions, in xsimd's own formulas too.
#pragma once

#include <xsimd/xsimd.hpp>

#if defined(__aarch64__)
namespace xsimd::kernel {

using NeonFloats = batch<float, neon64>;
using NeonDoubles = batch<double, neon64>;

template <>
inline NeonFloats div<neon64>(const NeonFloats& x, const NeonFloats& y,
                              requires_arch<neon>) noexcept {
  return vdivq_f32(x, y);
}

template <>
inline NeonFloats sqrt<neon64>(const NeonFloats& x, requires_arch<neon>) noexcept {
  return vsqrtq_f32(x);
}

template <>
inline NeonFloats fnma<neon64>(const NeonFloats& x, const NeonFloats& y, const NeonFloats& z,
                               requires_arch<common>) noexcept {
  return vfmsq_f32(z, x, y);
}

template <>
inline NeonDoubles fnma<neon64>(const NeonDoubles& x, const NeonDoubles& y, const NeonDoubles& z,
                                requires_arch<common>) noexcept {
  return vfmsq_f64(z, x, y);
}

template <>
inline NeonFloats floor<neon64>(const NeonFloats& x, requires_arch<common>) noexcept {
  return vrndmq_f32(x);
}

template <>
inline NeonDoubles floor<neon64>(const NeonDoubles& x, requires_arch<common>) noexcept {
  return vrndmq_f64(x);
}

}  // namespace xsimd::kernel
#endif
