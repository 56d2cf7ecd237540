// A device whose memory is managed by a Python object.
#pragma once

#include "python/interpreter.h"
#include "runtime/device.h"

namespace oarlock {

// `driver` has the methods of oarlock.plugin.Device, and is never released.
Device* open_python_device(py::object driver, int32_t index, std::string name);

}  // namespace oarlock
