// The C++ type of each dtype, and lists of them to register kernels for.
#pragma once

#include <complex>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace oarlock_cpu {

// Names the bool dtype. Its elements are handled as bytes, which compilers vectorise better.
struct Bool {};

template <int FractionBits>
struct Half {
  uint16_t bits;
};
using Float16 = Half<10>;
using BFloat16 = Half<7>;

template <class T>
using Stored = std::conditional_t<std::is_same_v<T, Bool> || std::is_same_v<T, bool>, uint8_t, T>;

template <class T>
inline constexpr const char* kDTypeName = nullptr;
// clang-format off
template <> inline constexpr const char* kDTypeName<Bool> = "bool";
template <> inline constexpr const char* kDTypeName<int8_t> = "int8";
template <> inline constexpr const char* kDTypeName<int16_t> = "int16";
template <> inline constexpr const char* kDTypeName<int32_t> = "int32";
template <> inline constexpr const char* kDTypeName<int64_t> = "int64";
template <> inline constexpr const char* kDTypeName<uint8_t> = "uint8";
template <> inline constexpr const char* kDTypeName<uint16_t> = "uint16";
template <> inline constexpr const char* kDTypeName<uint32_t> = "uint32";
template <> inline constexpr const char* kDTypeName<uint64_t> = "uint64";
template <> inline constexpr const char* kDTypeName<Float16> = "float16";
template <> inline constexpr const char* kDTypeName<BFloat16> = "bfloat16";
template <> inline constexpr const char* kDTypeName<float> = "float32";
template <> inline constexpr const char* kDTypeName<double> = "float64";
template <> inline constexpr const char* kDTypeName<std::complex<float>> = "complex64";
template <> inline constexpr const char* kDTypeName<std::complex<double>> = "complex128";
// clang-format on

template <class T>
struct Type {
  using Tag = T;
  using Element = Stored<T>;
};

template <class... Ts>
struct Types {
  // Calls `visit(Type<T>{})` for each.
  template <class Visit>
  static void for_each(Visit visit) {
    (visit(Type<Ts>{}), ...);
  }
  template <class... More>
  using With = Types<Ts..., More...>;
};

using Bools = Types<Bool>;
using Floats = Types<float, double>;
using Integers = Types<int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t>;
using Complexes = Types<std::complex<float>, std::complex<double>>;
using Bits = Integers::With<Bool>;
using Reals = Integers::With<float, double>;
using Ordered = Reals::With<Bool>;
template <class List>
using WithComplex = typename List::template With<std::complex<float>, std::complex<double>>;
template <class List>
using WithHalves = typename List::template With<Float16, BFloat16>;
using AllTypes = WithComplex<WithHalves<Ordered>>;

template <class T>
inline constexpr bool kIsFloat = std::is_floating_point_v<T>;

template <class T>
inline constexpr bool kIsComplex = false;
template <class T>
inline constexpr bool kIsComplex<std::complex<T>> = true;

// The signed integer that is as wide as a float or double.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class To, class From>
To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

}  // namespace oarlock_cpu
