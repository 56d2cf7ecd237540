#pragma once

#include <oarlock.h>

#include <cstdint>
#include <optional>
#include <ostream>

namespace oarlock {

enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128
};
inline constexpr int kDTypeCount = 15;

// Ordered: when two categories meet, the later one wins.
enum class Category : uint8_t { Bool, Integer, Float, Complex };

struct DTypeInfo {
  const char* name;
  Category category;
  OarlockDType abi;
};

inline constexpr DTypeInfo kDTypes[kDTypeCount] = {
    {"bool", Category::Bool, {OARLOCK_TYPE_BOOL, 8, 1}},
    {"int8", Category::Integer, {OARLOCK_TYPE_INT, 8, 1}},
    {"int16", Category::Integer, {OARLOCK_TYPE_INT, 16, 1}},
    {"int32", Category::Integer, {OARLOCK_TYPE_INT, 32, 1}},
    {"int64", Category::Integer, {OARLOCK_TYPE_INT, 64, 1}},
    {"uint8", Category::Integer, {OARLOCK_TYPE_UINT, 8, 1}},
    {"uint16", Category::Integer, {OARLOCK_TYPE_UINT, 16, 1}},
    {"uint32", Category::Integer, {OARLOCK_TYPE_UINT, 32, 1}},
    {"uint64", Category::Integer, {OARLOCK_TYPE_UINT, 64, 1}},
    {"float16", Category::Float, {OARLOCK_TYPE_FLOAT, 16, 1}},
    {"bfloat16", Category::Float, {OARLOCK_TYPE_BFLOAT, 16, 1}},
    {"float32", Category::Float, {OARLOCK_TYPE_FLOAT, 32, 1}},
    {"float64", Category::Float, {OARLOCK_TYPE_FLOAT, 64, 1}},
    {"complex64", Category::Complex, {OARLOCK_TYPE_COMPLEX, 64, 1}},
    {"complex128", Category::Complex, {OARLOCK_TYPE_COMPLEX, 128, 1}},
};

constexpr int code(DType dtype) { return static_cast<int>(dtype); }
constexpr const DTypeInfo& info(DType dtype) { return kDTypes[code(dtype)]; }
constexpr Category category(DType dtype) { return info(dtype).category; }
constexpr int64_t itemsize(DType dtype) { return info(dtype).abi.bits / 8; }
constexpr bool is_unsigned(DType dtype) { return info(dtype).abi.code == OARLOCK_TYPE_UINT; }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

// A complex number is aligned as its parts are.
inline bool is_aligned(const void* address, DType dtype) {
  const int64_t alignment = itemsize(dtype) / (category(dtype) == Category::Complex ? 2 : 1);
  return reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << info(dtype).name; }

std::optional<DType> find_dtype(OarlockDType abi);
DType default_dtype(Category category);
// The Array API's table; across categories the later one keeps its dtype.
DType promote(DType a, DType b);
// The dtype of a tensor combined with a Python scalar, which has a category but no width.
DType promote_with_scalar(DType dtype, Category scalar);
// Refuses a conversion that would silently drop an imaginary part.
void check_conversion(DType from, DType to);

}  // namespace oarlock
