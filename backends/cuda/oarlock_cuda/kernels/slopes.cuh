// The gradients of activations, as formulas for Map.
#pragma once

#include "map.cuh"

namespace oarlock_cuda {

// Beyond these bounds a slope is 0 or 1 already, and infinity would give NaN.
template <class T>
T within_gelus_bend(T x) {
  return lesser(greater(x, T(-40)), T(40));
}

template <class T>
T gelu_slope(T x) {
  return T(0.5) * erfc(x * T(-0.7071067811865476)) + x * T(0.3989422804014327) * exp(x * x / -2);
}

template <class T>
T gelu_by_tanh_slope(T x) {
  constexpr T kLinear = 1.5957691216057308, kCubic = kLinear * 0.044715;
  const T inner = x * (kLinear + kCubic * x * x);
  return sigmoid(inner) * (1 + x * sigmoid(-inner) * (kLinear + 3 * kCubic * x * x));
}

OARLOCK_FORMULA(ReluGrad, (T dy, T y), y > 0 ? dy : T(0));
OARLOCK_FORMULA(GeluGrad, (T dy, T x), gelu_slope(within_gelus_bend(x)) * dy);
OARLOCK_FORMULA(GeluByTanhGrad, (T dy, T x), gelu_by_tanh_slope(within_gelus_bend(x)) * dy);

}  // namespace oarlock_cuda
