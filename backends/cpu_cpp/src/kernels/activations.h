// The loops of activations, for kernels that apply one to a row that they have just computed.
#pragma once

#include "loops/elementwise.h"

namespace oarlock_cpu {

// For float and double.
template <class T>
Loop relu_loop();
template <class T>
Loop gelu_loop(bool approximate);
// What `pow` runs for an exponent of 3.
template <class T>
const Map& cube_map();

}  // namespace oarlock_cpu
