// These functions are called from C++ alone, so they throw Python's own exception where a library's
// would return a status.
#include "python/python_place.h"

#include <cstring>
#include <optional>

namespace oarlock {
namespace {

constexpr uintptr_t kDeviceAlignment = 16;

class WithGil {
 public:
  WithGil() : state_(parked_at_exit(PyGILState_Ensure)) {}
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

struct PythonPlace {
  static PythonPlace& of(void* user_data) { return *static_cast<PythonPlace*>(user_data); }

  template <class... Objects>
  py::object call(const char* method, const Objects&... arguments) const {
    try {
      return call_python(driver.attr(method), arguments...);
    } catch (py::error_already_set& error) {
      error.value().attr("add_note")(std::string("in ") + method + " of the device " + name);
      throw;
    }
  }

  py::object driver;
  std::string name;
  std::optional<py::error_already_set> failure;  // From `synchronize`, until `check` raises it.
};

int32_t open_device(void* /*user_data*/, int32_t /*device*/, void** /*stream*/,
                    OarlockError* /*error*/) {
  return OARLOCK_OK;
}

int32_t allocate_memory(void* user_data, int32_t /*device*/, size_t bytes, void** data,
                        OarlockError* /*error*/) {
  const WithGil held;
  const PythonPlace& place = PythonPlace::of(user_data);
  const py::object given = place.call("allocate", py::int_(bytes));
  const uint64_t address = PyLong_Check(given.ptr()) ? PyLong_AsUnsignedLongLong(given.ptr()) : 0;
  PyErr_Clear();  // One that is out of range has become odd.
  if (address == 0 || address % kDeviceAlignment != 0 || address > UINTPTR_MAX - bytes) {
    fail(ErrorKind::Runtime, "allocate of the device ", place.name,
         " must return an address that is a positive multiple of ", kDeviceAlignment, ", got ",
         describe(given));
  }
  *data = PyLong_AsVoidPtr(given.ptr());
  return OARLOCK_OK;
}

void free_memory(void* user_data, int32_t /*device*/, void* data, size_t bytes) {
  if (Py_IsInitialized() == 0) return;  // At exit, the driver's module may be gone.
  const WithGil held;
  const py::error_scope being_raised;
  const PythonPlace& place = PythonPlace::of(user_data);
  try {
    place.call("free", py::int_(uintptr_t(data)), py::int_(bytes));
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable(place.driver);
  }
}

int32_t upload_memory(void* user_data, int32_t /*device*/, void* target, const void* source,
                      size_t bytes, OarlockError* /*error*/) {
  const WithGil held;
  // A copy, since a queue or a traceback may keep it for longer than the host's memory lives.
  const py::bytes data(static_cast<const char*>(source), bytes);
  PythonPlace::of(user_data).call("upload", py::int_(uintptr_t(target)), data);
  return OARLOCK_OK;
}

int32_t download_memory(void* user_data, int32_t /*device*/, void* target, const void* source,
                        size_t bytes, OarlockError* /*error*/) {
  const WithGil held;
  const PythonPlace& place = PythonPlace::of(user_data);
  const py::object data = place.call("download", py::int_(uintptr_t(source)), py::int_(bytes));
  Py_buffer view{};
  const bool fits =
      PyObject_GetBuffer(data.ptr(), &view, PyBUF_SIMPLE) == 0 && size_t(view.len) == bytes;
  if (fits) std::memcpy(target, view.buf, bytes);
  PyErr_Clear();
  PyBuffer_Release(&view);
  if (!fits) {
    fail(ErrorKind::Runtime, "download of the device ", place.name, " must return ", bytes,
         " contiguous bytes, got ", describe(data), view.len > 0 ? " of another size" : "");
  }
  return OARLOCK_OK;
}

// It runs in destructors too, so it must not throw.
int32_t wait_for_device(void* user_data, int32_t /*device*/, OarlockError* /*error*/) {
  if (Py_IsInitialized() == 0) return OARLOCK_OK;
  const WithGil held;
  const py::error_scope being_raised;
  PythonPlace& place = PythonPlace::of(user_data);
  try {
    place.call("synchronize");
  } catch (py::error_already_set& error) {
    if (!place.failure) place.failure = std::move(error);
  }
  return OARLOCK_OK;
}

int32_t raise_failure(void* user_data, int32_t /*device*/, OarlockError* /*error*/) {
  const WithGil held;
  if (auto failure = std::exchange(PythonPlace::of(user_data).failure, std::nullopt)) {
    throw std::move(*failure);
  }
  return OARLOCK_OK;
}

}  // namespace

Device* open_python_device(py::object driver, int32_t index, std::string name) {
  auto* place = new OarlockPlace{};
  place->size = sizeof(OarlockPlace);
  place->device_type = OARLOCK_DEVICE_OTHER;
  place->user_data = new PythonPlace{std::move(driver), name, std::nullopt};
  place->open = open_device;
  place->allocate = allocate_memory;
  place->free = free_memory;
  place->upload = upload_memory;
  place->download = download_memory;
  place->synchronize = wait_for_device;
  place->check = raise_failure;
  return Device::open(*place, index, std::move(name));
}

}  // namespace oarlock
