// Copying bytes between places, with no kernel. Other Python threads run meanwhile.
#pragma once

#include "runtime/array.h"

namespace oarlock {

// A copy on `device` with the same strides: gaps between the elements are copied too. Only
// shared bools may be packed on their way from the host.
Array mirror(const Array& source, const Device& device);
// The reverse, from the host: requires two arrays of one shape, dtype and strides.
void mirror_back(const Array& target, const Array& source);

}  // namespace oarlock
