#pragma once

#include "loops/elementwise.h"

namespace oarlock_cpu {

// `x ** y` for float or double. It is within an ulp, and exact where the power can be held.
template <class T>
const Map& power_map();
template <>
const Map& power_map<float>();
template <>
const Map& power_map<double>();

}  // namespace oarlock_cpu
