// The loops that change a dtype, among them those between half precision and float32.
#pragma once

#include "loops/elementwise.h"
#include "support/convert.h"

namespace oarlock_cpu {

inline constexpr int kHalfConversionCost = 2;

template <class To, class From>
void convert_loop(void* output, const Rows& inputs, int64_t count) {
  apply_to_scalars([](Stored<From> x) { return convert<To, From>(x); },
                   static_cast<Stored<To>*>(output), count,
                   static_cast<const Stored<From>*>(inputs[0]));
}

inline bool is_half(const OarlockTensor& x) {
  return x.dtype.code == OARLOCK_TYPE_BFLOAT ||
         (x.dtype.code == OARLOCK_TYPE_FLOAT && x.dtype.bits == 16);
}

// From the dtype of `half` to float32, and back.
Loop widening_loop(const OarlockTensor& half);
Loop narrowing_loop(const OarlockTensor& half);

}  // namespace oarlock_cpu
