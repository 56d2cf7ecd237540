// DLPack capsules, in the versioned form of 1.x and the older one.
#pragma once

#include "python/interpreter.h"
#include "runtime/array.h"

namespace oarlock {

py::object to_dlpack(const Array& array, bool versioned, bool copied);
// Refuses memory that `device` cannot read, and copies host memory that is misaligned.
Array from_dlpack(py::handle capsule, const Device& device);
// Whether that would give a copy, the producer's or ours. The capsule stays unused.
bool dlpack_gives_copy(py::handle capsule, const Device& device);

}  // namespace oarlock
