// DLPack capsules, in the versioned form of 1.x and the older one.
#pragma once

#include "python/interpreter.h"
#include "runtime/array.h"

namespace oarlock {

py::object to_dlpack(const Array& array, bool versioned, bool copied);
// Refuses memory that is not on `device`.
Array from_dlpack(py::handle capsule, const Device& device);

}  // namespace oarlock
