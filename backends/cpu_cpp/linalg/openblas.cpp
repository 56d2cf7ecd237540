#include "openblas.h"

#include <dlfcn.h>
#include <sched.h>

namespace oarlock_cpu {
namespace {

#ifdef __linux__
constexpr const char* kFile = "openblas/libscipy_openblas.so";

// As it loads, OpenBLAS starts a thread for each further processor that the caller may run on.
void* open_without_threads(const std::string& path) {
  cpu_set_t allowed;
  cpu_set_t current;
  CPU_ZERO(&current);
  CPU_SET(sched_getcpu(), &current);
  const bool is_confined = sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
                           sched_setaffinity(0, sizeof current, &current) == 0;
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (is_confined) sched_setaffinity(0, sizeof allowed, &allowed);
  return handle;
}
#else
constexpr const char* kFile = "openblas/libscipy_openblas.dylib";

void* open_without_threads(const std::string& path) {
  return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
}
#endif

void* find(void* handle, const std::string& name) {
  void* function = dlsym(handle, ("scipy_" + name).c_str());
  if (function == nullptr) throw Failure{OARLOCK_RUNTIME_ERROR, "OpenBLAS lacks " + name};
  return function;
}

void* load() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load), &self);
  const std::string path = self.dli_fname;
  void* handle = open_without_threads(path.substr(0, path.rfind('/') + 1) + kFile);
  if (handle == nullptr) {
    throw Failure{OARLOCK_RUNTIME_ERROR, std::string("cannot load OpenBLAS: ") + dlerror()};
  }
  reinterpret_cast<void (*)(int)>(find(handle, "openblas_set_num_threads"))(1);
  // Our kernels check inputs for NaN themselves, and a NaN from a later overflow is a valid result.
  reinterpret_cast<void (*)(int)>(find(handle, "LAPACKE_set_nancheck"))(0);
  return handle;
}

}  // namespace

void* openblas_function(const std::string& name) {
  static void* const handle = load();
  return find(handle, name);
}

}  // namespace oarlock_cpu
