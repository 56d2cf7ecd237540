// The elementwise ops, on wide types. Those that can overflow get integers as unsigned.
#pragma once

#include "threads.cuh"

namespace oarlock_cuda {

// Python's divmod, but for the quotient of infinities. An integer zero divisor raises the alarm,
// and leaves `x` as it was.
template <bool WantsQuotient, class T>
T divide_down(T x, T y, const Alarm& alarm) {
  if constexpr (kIsFloat<T>) {
    T remainder = fmod(x, y);
    if (y == 0) return WantsQuotient ? x / y : remainder;
    if (WantsQuotient && (fabs(x) == highest<T>() || fabs(y) == highest<T>())) return x / y;
    T quotient = (x - remainder) / y;
    if (remainder != 0 && (remainder < 0) != (y < 0)) {
      remainder += y;
      quotient -= 1;
    }
    if (!WantsQuotient) return remainder == 0 ? copysign(T(0), y) : remainder;
    return quotient == 0 ? copysign(T(0), x / y) : rint(quotient);  // Whole but for rounding.
  } else {
    if (y == 0) return raise(alarm, Fault::kZeroDivisor), x;
    if (kIsSignedInteger<T> && y == T(-1)) return WantsQuotient ? T(0 - u64(x)) : T(0);
    const T quotient = x / y;
    const T remainder = x - quotient * y;
    const bool rounded_up = kIsSignedInteger<T> && remainder != 0 && (x ^ y) >> (8 * sizeof(T) - 1);
    return WantsQuotient ? quotient - rounded_up : remainder + (rounded_up ? y : T(0));
  }
}

template <class T>
T power(T x, T y, const Alarm& alarm) {
  if constexpr (kIsFloat<T>) {
    if (y == 2) return x * x;
    if (y == 3) return x * x * x;
    return y == 1 ? x : pow(x, y);
  } else {
    if (kIsSignedInteger<T> && i64(y) < 0) return raise(alarm, Fault::kNegativePower), x;
    If<sizeof(T) == 8, u64, u32> result = 1, factor = x;
    for (; y != 0; y >>= 1, factor *= factor) result *= y & 1 ? factor : 1;
    return T(result);
  }
}

template <class T>
T magnitude(T x) {
  if constexpr (kIsFloat<T>) {
    return fabs(x);
  } else {
    return x < 0 ? T(0 - u64(x)) : x;
  }
}

template <class T>
T sigmoid(T x) {
  const T small = exp(-fabs(x));
  return (x < 0 ? small : T(1)) / (1 + small);
}

// Each takes x no lower than where the result is 0 already, since minus infinity would give NaN.
template <class T>
T gelu(T x) {
  return T(0.5) * x * erfc(x * T(-0.7071067811865476));
}

template <class T>
T gelu_by_tanh(T x) {
  return x * sigmoid(T(1.5957691216057308) * (x + T(0.044715) * x * x * x));
}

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

// On the bits of floats, whose magnitudes are in the order of those bits.
template <int FractionBits>
struct NextAfter {
  template <class T>
  T operator()(T x, T y) const {
    constexpr T kMagnitude = T(~T(0)) >> 1;
    constexpr T kInfinite = kMagnitude >> FractionBits << FractionBits;
    const T from = x & kMagnitude;
    const T to = y & kMagnitude;
    if (from > kInfinite) return x;
    if (to > kInfinite || x == y || (from | to) == 0) return y;
    if (from == 0) return y - to + 1;
    return from > to || (x ^ y) > kMagnitude ? x - 1 : x + 1;
  }
  const Alarm& alarm;
};

#define OARLOCK_FORMULA(Name, parameters, ...) \
  struct Name {                                \
    template <class T>                         \
    auto operator() parameters const {         \
      return __VA_ARGS__;                      \
    }                                          \
    const Alarm& alarm;                        \
  }

OARLOCK_FORMULA(Identity, (T x), x);
OARLOCK_FORMULA(Where, (bool condition, T x, T y), condition ? x : y);

OARLOCK_FORMULA(Add, (T x, T y), x + y);
OARLOCK_FORMULA(Subtract, (T x, T y), x - y);
// The factor keeps two uint16 from being multiplied as ints.
OARLOCK_FORMULA(Multiply, (T x, T y), 1U * x * y);
OARLOCK_FORMULA(Square, (T x), 1U * x * x);
OARLOCK_FORMULA(Divide, (T x, T y), x / y);
OARLOCK_FORMULA(FloorDivide, (T x, T y), divide_down<true>(x, y, alarm));
OARLOCK_FORMULA(Remainder, (T x, T y), divide_down<false>(x, y, alarm));
OARLOCK_FORMULA(Pow, (T x, T y), power(x, y, alarm));
OARLOCK_FORMULA(Maximum, (T x, T y), greater(x, y));
OARLOCK_FORMULA(Minimum, (T x, T y), lesser(x, y));
OARLOCK_FORMULA(Clip, (T x, T low, T high), lesser(greater(x, low), high));
OARLOCK_FORMULA(Negative, (T x), -x);
OARLOCK_FORMULA(Abs, (T x), magnitude(x));
OARLOCK_FORMULA(Sign, (T x), x > 0 ? T(1) : x == 0 ? T(0) : x == x ? T(-1) : x);
OARLOCK_FORMULA(Reciprocal, (T x), 1 / x);

OARLOCK_FORMULA(Floor, (T x), floor(x));
OARLOCK_FORMULA(Ceil, (T x), ceil(x));
OARLOCK_FORMULA(Trunc, (T x), trunc(x));
OARLOCK_FORMULA(Round, (T x), rint(x));

OARLOCK_FORMULA(Sqrt, (T x), sqrt(x));
OARLOCK_FORMULA(Rsqrt, (T x), rsqrt(x));
OARLOCK_FORMULA(Exp, (T x), exp(x));
OARLOCK_FORMULA(Expm1, (T x), expm1(x));
OARLOCK_FORMULA(Log, (T x), log(x));
OARLOCK_FORMULA(Log1p, (T x), log1p(x));
OARLOCK_FORMULA(Log2, (T x), log2(x));
OARLOCK_FORMULA(Log10, (T x), log10(x));
OARLOCK_FORMULA(Sin, (T x), sin(x));
OARLOCK_FORMULA(Cos, (T x), cos(x));
OARLOCK_FORMULA(Tan, (T x), tan(x));
OARLOCK_FORMULA(Asin, (T x), asin(x));
OARLOCK_FORMULA(Acos, (T x), acos(x));
OARLOCK_FORMULA(Atan, (T x), atan(x));
OARLOCK_FORMULA(Atan2, (T x, T y), atan2(x, y));
OARLOCK_FORMULA(Sinh, (T x), sinh(x));
OARLOCK_FORMULA(Cosh, (T x), cosh(x));
OARLOCK_FORMULA(Tanh, (T x), tanh(x));
OARLOCK_FORMULA(Asinh, (T x), asinh(x));
OARLOCK_FORMULA(Acosh, (T x), acosh(x));
OARLOCK_FORMULA(Atanh, (T x), atanh(x));
OARLOCK_FORMULA(Hypot, (T x, T y), hypot(x, y));
OARLOCK_FORMULA(LogAddExp, (T x, T y), greater(x, y) + log1p(x == y ? T(1) : exp(-fabs(x - y))));
OARLOCK_FORMULA(Erf, (T x), erf(x));
OARLOCK_FORMULA(Sigmoid, (T x), sigmoid(x));
OARLOCK_FORMULA(Silu, (T x), greater(x, T(-1000)) * sigmoid(x));
OARLOCK_FORMULA(HardSwish, (T x), x <= -3 ? T(-0.0) : x * (lesser(x + 3, T(6)) / 6));
OARLOCK_FORMULA(Relu, (T x), x <= 0 ? T(0) : x);
OARLOCK_FORMULA(Gelu, (T x), gelu(greater(x, T(-100))));
OARLOCK_FORMULA(GeluByTanh, (T x), gelu_by_tanh(greater(x, T(-100))));
OARLOCK_FORMULA(HardSigmoid, (T x, f64 slope, f64 offset),
                lesser(greater(x* T(slope) + T(offset), T(0)), T(1)));

OARLOCK_FORMULA(ReluGrad, (T dy, T y), y > 0 ? dy : T(0));
OARLOCK_FORMULA(GeluGrad, (T dy, T x), gelu_slope(within_gelus_bend(x)) * dy);
OARLOCK_FORMULA(GeluByTanhGrad, (T dy, T x), gelu_by_tanh_slope(within_gelus_bend(x)) * dy);
OARLOCK_FORMULA(ScaledSum, (T x, T y, f64 alpha, f64 beta), T(alpha) * x + T(beta) * y);
OARLOCK_FORMULA(ScaledSumOfSquare, (T x, T y, f64 alpha, f64 beta), T(alpha) * x + T(beta) * y * y);
OARLOCK_FORMULA(AdamUpdate, (T x, T first, T second, f64 rate, f64 epsilon, f64 kept),
                T(kept) * x - T(rate) * first / (sqrt(second) + T(epsilon)));

OARLOCK_FORMULA(Equal, (T x, T y), x == y);
OARLOCK_FORMULA(NotEqual, (T x, T y), x != y);
OARLOCK_FORMULA(Less, (T x, T y), x < y);
OARLOCK_FORMULA(LessEqual, (T x, T y), x <= y);
OARLOCK_FORMULA(IsNan, (T x), x != x);
OARLOCK_FORMULA(IsInf, (T x), fabs(x) == highest<T>());
OARLOCK_FORMULA(IsFinite, (T x), fabs(x) < highest<T>());

// On the bits of floats: a GPU drops the sign of a NaN that it converts.
OARLOCK_FORMULA(CopySign, (T x, T y), x ^ ((x ^ y) & T(1) << (8 * sizeof(T) - 1)));
OARLOCK_FORMULA(SignBit, (T x), x >> (8 * sizeof(T) - 1));
OARLOCK_FORMULA(Not, (T x), !x);
OARLOCK_FORMULA(And, (T x, T y), x& y);
OARLOCK_FORMULA(Or, (T x, T y), x | y);
OARLOCK_FORMULA(Xor, (T x, T y), x ^ y);
OARLOCK_FORMULA(Invert, (T x), ~x);
OARLOCK_FORMULA(LeftShift, (T x, T y), y < 8 * sizeof(T) ? T(x << y) : T(0));
OARLOCK_FORMULA(RightShift, (T x, T y),
                u64(y) < 8 * sizeof(T) ? T(x >> y)
                                       : T(kIsSignedInteger<T> ? x >> (8 * sizeof(T) - 1) : 0));

}  // namespace oarlock_cuda
