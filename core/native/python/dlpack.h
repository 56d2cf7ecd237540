// DLPack capsules, in the versioned form of 1.x and the older one.
#pragma once

#include "python/interpreter.h"
#include "runtime/array.h"

namespace oarlock {

py::object to_dlpack(const Array& array, bool versioned, bool copied);
Array from_dlpack(py::handle capsule);

}  // namespace oarlock
