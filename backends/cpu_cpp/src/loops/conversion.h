// The loops that change a dtype, among them those between half precision and float32.
#pragma once

#include "loops/elementwise.h"
#include "support/convert.h"

namespace oarlock_cpu {

inline constexpr int kHalfConversionCost = 2;

template <class T>
constexpr uint8_t kTypeCode = std::is_same_v<T, Bool>       ? OARLOCK_TYPE_BOOL
                              : std::is_same_v<T, BFloat16> ? OARLOCK_TYPE_BFLOAT
                              : kIsComplex<T>               ? OARLOCK_TYPE_COMPLEX
                              : !std::is_integral_v<T>      ? OARLOCK_TYPE_FLOAT
                              : std::is_signed_v<T>         ? OARLOCK_TYPE_INT
                                                            : OARLOCK_TYPE_UINT;

template <class T>
inline constexpr OarlockDType kDType{kTypeCode<T>, 8 * sizeof(Stored<T>), 1};

inline bool is_same_dtype(OarlockDType a, OarlockDType b) {
  return a.code == b.code && a.bits == b.bits;
}

inline bool is_half(OarlockDType dtype) {
  return is_same_dtype(dtype, kDType<Float16>) || is_same_dtype(dtype, kDType<BFloat16>);
}
inline bool is_half(const OarlockTensor& x) { return is_half(x.dtype); }

// The dtypes differ, and the conversion drops no imaginary part.
Map conversion_map(OarlockDType from, OarlockDType to);

// From the dtype of `half` to float32, and back.
Loop widening_loop(const OarlockTensor& half);
Loop narrowing_loop(const OarlockTensor& half);

// As `copy_tensor` to a contiguous target, but stores any true bool as 1.
void copy_values(const OarlockCall* call, const OarlockTensor& target, const OarlockTensor& source);

}  // namespace oarlock_cpu
