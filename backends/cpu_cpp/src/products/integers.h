// Exact products of 8-bit integers.
#pragma once

#include "loops/gemm.h"

namespace oarlock_cpu {

// Computes the output of `product` from the call's first four inputs, which are those of
// `integer_linear`. `scale` is 0-D or a row. Without it, the output holds int32.
int32_t multiply_integers(const OarlockCall* call, const Product<float>& product,
                          const OarlockTensor* scale);

}  // namespace oarlock_cpu
