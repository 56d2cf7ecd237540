#include "runtime/driver.h"

#include <pthread.h>

namespace oarlock_cuda {
namespace {

constexpr int kOldestDriver = 13000;  // As the driver gives it: 1000 * major + 10 * minor.

const Driver* loaded_driver = nullptr;
bool was_forked = false;

[[noreturn]] void refuse_driver(const std::string& reason) {
  throw Failure(OARLOCK_VALUE_ERROR, reason);
}

// It comes first, because an old driver lacks some of the other functions.
void require_version(void* library) {
  int (*const read_version)(int*) = Symbol{library, "cuDriverGetVersion"};
  int version = 0;
  read_version(&version);
  if (version >= kOldestDriver) return;
  refuse_driver("the NVIDIA driver is too old: it supports CUDA " + std::to_string(version / 1000) +
                "." + std::to_string(version % 1000 / 10) +
                ", and CUDA 13 needs driver 580 or later");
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
  check(status, "start (it cannot in a process that was forked after another library used it)");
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
  throw Failure(status == Driver::kOutOfMemory ? OARLOCK_MEMORY_ERROR : OARLOCK_RUNTIME_ERROR,
                std::string("CUDA failed to ") + doing + ": " + (name != nullptr ? name : "error") +
                    " (" + std::to_string(status) + ")");
}

}  // namespace oarlock_cuda
