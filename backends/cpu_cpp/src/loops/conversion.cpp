#include "loops/conversion.h"

namespace oarlock_cpu {

Loop widening_loop(const OarlockTensor& half) {
  return half.dtype.code == OARLOCK_TYPE_BFLOAT ? convert_loop<float, BFloat16>
                                                : convert_loop<float, Float16>;
}

Loop narrowing_loop(const OarlockTensor& half) {
  return half.dtype.code == OARLOCK_TYPE_BFLOAT ? convert_loop<BFloat16, float>
                                                : convert_loop<Float16, float>;
}

}  // namespace oarlock_cpu
