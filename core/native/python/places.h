// Devices as Python sees them, and the place of new tensors.
#pragma once

#include "python/hooks.h"
#include "runtime/device.h"

namespace oarlock {

inline py::handle place_object(const Device& device) {
  return static_cast<PyObject*>(device.object);
}

// Takes a Place or its spelling. Raises if there is no such place.
inline const Device& device_named(py::handle spelling) {
  return call_python(hooks.as_device, spelling).cast<const Device&>();
}

inline const Device& current_device() {
  return any_device_is_open ? device_named(py::none()) : host_device;
}

// While it lives, new tensors go to `device`, so that Python code that stands for an op need not
// pass the place of its operands on.
class PlacedOn {
 public:
  explicit PlacedOn(const Device& device) {
    if (!any_device_is_open) return;
    token_ = own(PyContextVar_Set(hooks.scoped_place.ptr(), place_object(device).ptr()));
  }
  PlacedOn(const PlacedOn&) = delete;
  PlacedOn& operator=(const PlacedOn&) = delete;
  ~PlacedOn() {
    if (token_ && PyContextVar_Reset(hooks.scoped_place.ptr(), token_.ptr()) < 0) PyErr_Clear();
  }

 private:
  py::object token_;
};

}  // namespace oarlock
