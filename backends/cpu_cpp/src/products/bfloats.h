// Products of bfloat16 by bfloat16, on processors that multiply those twice as fast as floats.
#pragma once

#include <optional>

#include "loops/gemm.h"

namespace oarlock_cpu {

// Computes products that have one `a`, and returns their status. It leaves them unless each `b` is
// bfloat16, and `a` has many rows and holds only normal bfloat16 numbers and zeros.
std::optional<int32_t> try_as_bfloats(const OarlockCall* call, const Product<float>* products,
                                      int32_t count);

}  // namespace oarlock_cpu
