// The element types and their conversions. NVRTC has no standard library.
#pragma once

#include <platform.cuh>

#include "arguments.h"

namespace oarlock_cuda {

struct boolean {
  u8 byte;  // Any nonzero one is true.
};
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
// Only ever made, from a real number.
template <class Part>
struct Complex {
  template <class Real>
  explicit Complex(Real x) : real(Part(x)), imaginary(0) {}
  Complex() = default;
  Part real, imaginary;
};
using f32 = float;
using f64 = double;

template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;

template <bool Condition, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool Condition, class A, class B>
using If = typename Choice<Condition, A, B>::Type;

template <class T>
constexpr bool kIsHalf = kIsSame<T, f16> || kIsSame<T, bf16>;
template <class T>
constexpr bool kIsFloat = kIsHalf<T> || kIsSame<T, f32> || kIsSame<T, f64>;
template <class T>
constexpr bool kIsSignedInteger =
    kIsSame<T, i8> || kIsSame<T, i16> || kIsSame<T, i32> || kIsSame<T, i64>;

template <class T>
constexpr bool kIsInteger =
    kIsSignedInteger<T> || kIsSame<T, u8> || kIsSame<T, u16> || kIsSame<T, u32> || kIsSame<T, u64>;

// The type that an element is computed in.
template <class T>
using Wide = If<kIsHalf<T>, f32, If<kIsSame<T, boolean>, bool, T>>;

template <class T>
using BitsOf = If<sizeof(T) <= 2, If<sizeof(T) == 1, u8, u16>, If<sizeof(T) == 4, u32, u64>>;

template <class To, class From>
To bit_cast(const From& value) {
  static_assert(sizeof(To) <= sizeof(From));
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

// These two take a wide type.
template <class T>
T highest() {
  if constexpr (kIsFloat<T>) {
    return bit_cast<f32>(0x7f800000);
  } else {
    return T(~0ULL >> (64 - 8 * sizeof(T) + kIsSignedInteger<T>));
  }
}

template <class T>
T lowest() {
  if constexpr (kIsFloat<T> || kIsSignedInteger<T>) {
    return -highest<T>() - 1;
  } else {
    return 0;
  }
}

template <class T>
T lesser(T x, T y) {
  return x < y || x != x ? x : y;
}

template <class T>
T greater(T x, T y) {
  return x > y || x != x ? x : y;
}

template <class T>
Wide<T> widen(T x) {
  if constexpr (kIsSame<T, boolean>) {
    return x.byte != 0;
  } else if constexpr (kIsSame<T, f16>) {
    return float16_to_float(x.bits);
  } else if constexpr (kIsSame<T, bf16>) {
    return bit_cast<f32>(u32(x.bits) << 16);
  } else {
    return x;
  }
}

// Round to odd, so that a second rounding has no double-rounding error.
inline f32 round_to_odd(f64 x) {
  const f32 truncated = __double2float_rz(x);
  return bit_cast<f32>(bit_cast<u32>(truncated) | (truncated != x));
}

// From a wide type, as `astype` is declared: floats round once, and saturate on the way to
// integers.
template <class To, class From>
To narrow(From x) {
  if constexpr (kIsSame<To, From>) {
    return x;
  } else if constexpr (kIsSame<To, boolean>) {
    return {u8(x != From(0))};
  } else if constexpr (kIsHalf<To>) {
    const f32 single = kIsSame<From, f32> || sizeof(From) <= 2 ? f32(x) : round_to_odd(f64(x));
    return {kIsSame<To, f16> ? float_to_float16(single) : float_to_bfloat16(single)};
  } else if constexpr (kIsFloat<From> && kIsInteger<To>) {
    if (x >= From(highest<To>())) return highest<To>();
    if (x <= From(lowest<To>())) return lowest<To>();
    return x == x ? To(x) : To(0);
  } else {
    return To(x);
  }
}

// A pack: adjacent elements for one vectorised load or store. The address must be aligned to it.
template <class T, int Width>
struct alignas(sizeof(T) * Width < kPackBytes ? sizeof(T) * Width : kPackBytes) Pack {
  T items[Width];
};

template <int Width, class T>
Pack<T, Width> load_pack(const T* data) {
  return *reinterpret_cast<const Pack<T, Width>*>(data);
}

// A pack as it arrives. Taking narrow elements out of it waits for the load, and so would hold up
// the loads that follow.
template <class T, int Width>
using Words = If<(sizeof(T) < 4 && sizeof(T) * Width >= 4), Pack<u32, (sizeof(T) * Width + 3) / 4>,
                 Pack<T, Width>>;

template <int Width, class T>
Words<T, Width> load_words(const T* data) {
  return *reinterpret_cast<const Words<T, Width>*>(data);
}

template <class T, int Width>
void store_pack(T* data, const Pack<T, Width>& pack) {
  *reinterpret_cast<Pack<T, Width>*>(data) = pack;
}

}  // namespace oarlock_cuda
