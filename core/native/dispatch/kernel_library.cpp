#include <dlfcn.h>

#include <cstring>

#include "dispatch/kernel.h"

namespace oarlock {

std::vector<const Kernel*> load_kernel_library(const std::string& path,
                                               const std::string& backend) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(ErrorKind::Runtime, "cannot load a kernel library: ", dlerror());
  const auto entry = reinterpret_cast<decltype(&oarlock_library)>(dlsym(handle, "oarlock_library"));
  const OarlockLibrary* library = entry != nullptr ? entry() : nullptr;
  if (library == nullptr) fail(ErrorKind::Runtime, path, " provides no oarlock_library");
  if (library->abi_version < 1 || library->abi_version > OARLOCK_ABI_VERSION) {
    fail(ErrorKind::Runtime, path, " needs ABI ", library->abi_version,
         ", and this oarlock provides ABI ", OARLOCK_ABI_VERSION);
  }

  std::vector<const Kernel*> kernels;
  // The library's header may be older than ours, so its own `size` gives the array's stride.
  const char* cursor = reinterpret_cast<const char*>(library->kernels);
  for (int32_t i = 0; i < library->num_kernels; ++i) {
    const size_t size = reinterpret_cast<const OarlockKernel*>(cursor)->size;
    OarlockKernel native{};
    std::memcpy(&native, cursor, std::min(size, sizeof native));
    if (native.op == nullptr || native.dtype == nullptr || native.run == nullptr) {
      fail(ErrorKind::Runtime, "kernel ", i, " of ", path, " must set size, op, dtype and run");
    }
    kernels.push_back(new Kernel{backend, native, {}, {}});
    cursor += size;
  }
  return kernels;
}

}  // namespace oarlock
