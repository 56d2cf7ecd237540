#include "runtime/driver.h"

#include <pthread.h>

#include "runtime/services.h"

namespace oarlock_cuda {
namespace {

const Driver* loaded_driver = nullptr;
bool was_forked = false;

[[noreturn]] void refuse_driver(const std::string& reason) {
  throw Failure(OARLOCK_VALUE_ERROR, reason);
}

// What a user can act on, for the statuses whose names do not say it.
const char* cause_of(int status) {
  switch (status) {
    case Driver::kOutOfMemory: return "memory is full";
    case 3: return "this process may have been forked after another library used CUDA";
    case 34: return "the libcuda.so.1 that was found is the toolkit's stub, and not a driver";
    case 46: return "the GPU is busy, as when another process holds it in exclusive mode";
    case 101: return "a device number is invalid; check CUDA_VISIBLE_DEVICES";
    case 802: return "the system is not ready, as when its fabric manager is not running";
    case 803: return "the versions of the driver's library and of its kernel module do not match";
    case 804: return "this GPU does not support the forward-compatibility driver that was found";
    default: return nullptr;
  }
}

Failure failure_of(int status, const char* name, const char* doing) {
  const char* cause = cause_of(status);
  return {status == Driver::kOutOfMemory ? OARLOCK_MEMORY_ERROR : OARLOCK_RUNTIME_ERROR,
          std::string("CUDA failed to ") + doing + ": " + (name != nullptr ? name : "error") +
              " (" + std::to_string(status) + ")" +
              (cause != nullptr ? std::string(": ") + cause : "")};
}

// It comes first, because an old driver lacks some of the other functions.
void require_version(void* library) {
  int (*const read_version)(int*) = Symbol{library, "cuDriverGetVersion"};
  int version = 0;  // 1000 * major + 10 * minor.
  if (const int status = read_version(&version)) throw failure_of(status, nullptr, "start");
  if (version >= 1000 * services.cuda_version) return;
  refuse_driver("the NVIDIA driver is too old: it supports CUDA " + std::to_string(version / 1000) +
                "." + std::to_string(version % 1000 / 10) +
                ", and CUDA 13 needs driver 580 or later, or CUDA 12 driver 525");
}

}  // namespace

void connect_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    refuse_driver(std::string("no NVIDIA driver is installed (") + dlerror() + ")");
  require_version(library);
  loaded_driver = new Driver(library);
  const int status = loaded_driver->init(0);
  if (status == Driver::kNoDevice) refuse_driver("the NVIDIA driver finds no GPU");
  check(status, "start");
  pthread_atfork(nullptr, nullptr, [] { was_forked = true; });
}

const Driver& driver() {
  if (was_forked) {
    throw Failure(OARLOCK_RUNTIME_ERROR,
                  "CUDA cannot be used in a process that was forked after its parent used it; "
                  "start processes with multiprocessing's 'spawn' or 'forkserver' method");
  }
  return *loaded_driver;
}

void check(int status, const char* doing) {
  if (status == 0) return;
  const char* name = nullptr;
  loaded_driver->error_name(status, &name);
  throw failure_of(status, name, doing);
}

}  // namespace oarlock_cuda
