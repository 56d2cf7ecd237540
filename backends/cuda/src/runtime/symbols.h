// NVIDIA's libraries are found at run time, so that building needs neither them nor their headers.
#pragma once

#include <dlfcn.h>

#include "runtime/failure.h"

namespace oarlock_cuda {

// Converts to a pointer to whichever function it initialises.
struct Symbol {
  template <class Function>
  operator Function*() const {
    void* address = dlsym(library, name);
    if (address == nullptr) throw Failure(OARLOCK_RUNTIME_ERROR, dlerror());
    return reinterpret_cast<Function*>(address);
  }

  void* library;
  const char* name;
};

}  // namespace oarlock_cuda
