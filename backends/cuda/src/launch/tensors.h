// Facts about dtypes and tensors that launches need.
#pragma once

#include <oarlock.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "arguments.h"

namespace oarlock_cuda {

struct DType {
  // Sets of dtypes.
  static constexpr unsigned kBool = 1, kSigned = 2, kUnsigned = 4, kFloat = 8, kComplex = 16;
  static constexpr unsigned kInteger = kSigned | kUnsigned;
  static constexpr unsigned kReal = kInteger | kFloat;
  static constexpr unsigned kOrdered = kReal | kBool;
  static constexpr unsigned kAny = kOrdered | kComplex;

  const char* name;
  const char* type;  // As kernels spell it.
  unsigned kind;
  int code;
  int itemsize;
  u64 one;  // The bits of that value.
};

inline constexpr DType kDTypes[] = {
    {"bool", "boolean", DType::kBool, OARLOCK_TYPE_BOOL, 1, 1},
    {"int8", "i8", DType::kSigned, OARLOCK_TYPE_INT, 1, 1},
    {"int16", "i16", DType::kSigned, OARLOCK_TYPE_INT, 2, 1},
    {"int32", "i32", DType::kSigned, OARLOCK_TYPE_INT, 4, 1},
    {"int64", "i64", DType::kSigned, OARLOCK_TYPE_INT, 8, 1},
    {"uint8", "u8", DType::kUnsigned, OARLOCK_TYPE_UINT, 1, 1},
    {"uint16", "u16", DType::kUnsigned, OARLOCK_TYPE_UINT, 2, 1},
    {"uint32", "u32", DType::kUnsigned, OARLOCK_TYPE_UINT, 4, 1},
    {"uint64", "u64", DType::kUnsigned, OARLOCK_TYPE_UINT, 8, 1},
    {"float16", "f16", DType::kFloat, OARLOCK_TYPE_FLOAT, 2, 0x3C00},
    {"bfloat16", "bf16", DType::kFloat, OARLOCK_TYPE_BFLOAT, 2, 0x3F80},
    {"float32", "f32", DType::kFloat, OARLOCK_TYPE_FLOAT, 4, 0x3F800000},
    {"float64", "f64", DType::kFloat, OARLOCK_TYPE_FLOAT, 8, 0x3FF0000000000000},
    {"complex64", nullptr, DType::kComplex, OARLOCK_TYPE_COMPLEX, 8, 0x3F800000},
    {"complex128", nullptr, DType::kComplex, OARLOCK_TYPE_COMPLEX, 16, 0x3FF0000000000000},
};

// Requires there to be one.
inline const DType& dtype_named(std::string_view name) {
  return *std::find_if(std::begin(kDTypes), std::end(kDTypes),
                       [&](const DType& dtype) { return dtype.name == name; });
}

inline int itemsize_of(const OarlockTensor& x) { return x.dtype.bits / 8; }

inline size_t position_of_dtype(const OarlockTensor& x) {
  size_t position = 0;
  while (kDTypes[position].code != x.dtype.code || kDTypes[position].itemsize != itemsize_of(x))
    ++position;
  return position;
}

// For kernels that only move elements.
inline std::string bits_type(int itemsize) {
  return itemsize == 16 ? "Bits128" : "u" + std::to_string(8 * itemsize);
}

// For kernels that treat signed and unsigned integers alike, and so wrap on overflow.
inline std::string wrapping_type(const DType& dtype) {
  return dtype.kind == DType::kSigned ? bits_type(dtype.itemsize) : dtype.type;
}

inline i64 product_of(const int64_t* first, const int64_t* last) {
  i64 total = 1;
  for (; first != last; ++first) total *= *first;
  return total;
}

inline i64 size_of(const OarlockTensor& x) { return product_of(x.shape, x.shape + x.ndim); }
inline bool is_on_host(const OarlockTensor& x) { return x.device.type == OARLOCK_DEVICE_CPU; }
inline bool is_aligned(const void* data, i64 bytes) {
  return reinterpret_cast<uintptr_t>(data) % bytes == 0;
}
inline i64 ceil_div(i64 count, i64 step) { return count / step + (count % step != 0); }
// The least power of two that is at least `count`, as its exponent.
inline int ceil_log2(i64 count) { return count > 1 ? 64 - __builtin_clzll(count - 1) : 0; }

// Requires a positive value.
inline Divisor divisor_for(i64 value) {
  const int shift = ceil_log2(value);
  const __uint128_t excess = (u64{1} << shift) - value;
  return {value, excess == 0 ? 0 : u64((excess << 64) / value) + 1, shift};
}

// A contiguous tensor seen as three axes, with the given one in the middle.
struct AroundAxis {
  i64 outer, length, inner;
};

inline AroundAxis around_axis(const OarlockTensor& x, i64 axis) {
  return {product_of(x.shape, x.shape + axis), x.shape[axis],
          product_of(x.shape + axis + 1, x.shape + x.ndim)};
}

}  // namespace oarlock_cuda
