#include "runtime/dtype.h"

#include <utility>

#include "runtime/error.h"

namespace oarlock {

std::optional<DType> find_dtype(OarlockDType abi) {
  for (int i = 0; i < kDTypeCount; ++i) {
    const OarlockDType& known = kDTypes[i].abi;
    if (known.code == abi.code && known.bits == abi.bits && abi.lanes == 1) return DType(i);
  }
  return std::nullopt;
}

DType default_dtype(Category category) {
  constexpr DType kDefaults[] = {DType::Bool, DType::Int64, DType::Float32, DType::Complex64};
  return kDefaults[static_cast<int>(category)];
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (a > b) std::swap(a, b);
  if (category(a) != category(b)) {
    return a == DType::Float64 && b == DType::Complex64 ? DType::Complex128 : b;
  }
  if (is_half(a) && is_half(b)) return DType::Float32;
  if (is_unsigned(a) == is_unsigned(b)) return b;
  if (itemsize(a) > itemsize(b)) return a;
  if (b == DType::UInt64) {
    fail(ErrorKind::Type, "no dtype holds both ", a, " and uint64; convert one with astype");
  }
  return DType(code(DType::Int16) + code(b) - code(DType::UInt8));  // Signed and twice as wide.
}

DType promote_with_scalar(DType dtype, Category scalar) {
  return scalar <= category(dtype) ? dtype : promote(dtype, default_dtype(scalar));
}

void check_conversion(DType from, DType to) {
  if (category(from) == Category::Complex && category(to) != Category::Complex &&
      to != DType::Bool) {
    fail(ErrorKind::Type, "cannot convert ", from, " to ", to,
         ": the imaginary part would be lost");
  }
}

}  // namespace oarlock
