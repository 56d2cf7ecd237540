#pragma once

#include <string>
#include <vector>

#include "ops/call.h"

namespace oarlock {

// Never destroyed, so that routes and running calls can point to it.
struct Kernel {
  bool is_native() const { return native.run != nullptr; }
  bool is_strided() const { return (native.flags & OARLOCK_KERNEL_STRIDED) != 0; }
  bool has_predicate() const { return native.decline != nullptr || predicate; }

  std::string backend;
  OarlockKernel native;  // A Python kernel sets only `flags`.
  py::object function;
  py::object predicate;
};

// The kernels of a shared library, which then stays loaded.
std::vector<const Kernel*> load_kernel_library(const std::string& path, const std::string& backend);

// Each gives the reason why the kernel declines the call, or None.
py::object ask_native_predicate(const Kernel& kernel, const Call& call);
py::object ask_python_predicate(const Kernel& kernel, const Call& call);

void run_native_kernel(const Kernel& kernel, const Call& call, const Array& output);
// The result is `destination`, filled, if one is given. Otherwise it is fresh and contiguous.
Array run_python_kernel(const Kernel& kernel, const Call& call, const Array* destination);

}  // namespace oarlock
