#include <dlfcn.h>

#include <cstring>

#include "dispatch/kernel.h"

namespace oarlock {

namespace {

const OarlockPlace* place_of(const OarlockLibrary& library, const std::string& path) {
  if (library.size <= offsetof(OarlockLibrary, place) || library.place == nullptr) return nullptr;
  OarlockPlace place{};
  std::memcpy(&place, library.place, std::min(library.place->size, sizeof place));
  if (!place.open || !place.allocate || !place.free || !place.upload || !place.download ||
      !place.synchronize || place.device_type <= OARLOCK_DEVICE_CPU) {
    fail(ErrorKind::Runtime, "the place of ", path,
         " must set size, device_type, open, allocate, free, upload, download and synchronize");
  }
  if (place.capture != nullptr && (!place.replay || !place.discard)) {
    fail(ErrorKind::Runtime, "the place of ", path,
         " sets capture, so it must set replay and discard");
  }
  return new OarlockPlace(place);
}

}  // namespace

KernelLibrary load_kernel_library(const std::string& path, const std::string& backend,
                                  bool runs_on_host) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(ErrorKind::Runtime, "cannot load a kernel library: ", dlerror());
  const auto entry = reinterpret_cast<decltype(&oarlock_library)>(dlsym(handle, "oarlock_library"));
  const OarlockLibrary* library = entry != nullptr ? entry() : nullptr;
  if (library == nullptr) fail(ErrorKind::Runtime, path, " provides no oarlock_library");
  if (library->abi_version > OARLOCK_ABI_VERSION) {
    fail(ErrorKind::Runtime, path, " needs ABI ", library->abi_version,
         ", and this oarlock provides ABI ", OARLOCK_ABI_VERSION);
  }
  if (library->size < offsetof(OarlockLibrary, place) || library->abi_version < 1 ||
      library->num_kernels < 0 || (library->num_kernels > 0 && library->kernels == nullptr)) {
    fail(ErrorKind::Runtime, "the oarlock_library of ", path,
         " must set size, abi_version, num_kernels and kernels");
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
    kernels.push_back(new Kernel{backend, runs_on_host, native, {}, {}});
    cursor += size;
  }
  return {kernels, place_of(*library, path)};
}

}  // namespace oarlock
