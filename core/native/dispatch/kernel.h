#pragma once

#include <string>
#include <vector>

#include "dispatch/descriptors.h"

namespace oarlock {

// Never destroyed, so that routes and running calls can point to it.
struct Kernel {
  bool is_native() const { return native.run != nullptr; }
  // Otherwise it returns its result.
  bool fills_output() const { return is_native() || takes_out; }
  bool is_strided() const { return (native.flags & OARLOCK_KERNEL_STRIDED) != 0; }
  bool takes_host_scalars() const { return (native.flags & OARLOCK_KERNEL_HOST_SCALARS) != 0; }
  bool takes_bool_bytes() const { return (native.flags & OARLOCK_KERNEL_BOOL_BYTES) != 0; }
  bool is_replayable() const { return (native.flags & OARLOCK_KERNEL_REPLAYABLE) != 0; }
  bool has_predicate() const { return native.decline != nullptr || predicate; }

  std::string backend;
  bool runs_on_host;
  OarlockKernel native;  // A Python kernel sets only `flags`.
  py::object function;
  py::object predicate;
  bool takes_out = false;  // Whether `function` gets the output, as the keyword `out`.
};

// What a shared library provides. It stays loaded.
struct KernelLibrary {
  std::vector<const Kernel*> kernels;
  const OarlockPlace* place;  // Null if it provides none.
};
KernelLibrary load_kernel_library(const std::string& path, const std::string& backend,
                                  bool runs_on_host);

// Each gives the reason why the kernel declines the call, or None.
py::object ask_native_predicate(const Kernel& kernel, const Call& call);
py::object ask_python_predicate(const Kernel& kernel, const Call& call);

// Above this many elements, counted over inputs and output, other Python threads may run.
inline constexpr uint64_t kReleaseGilAbove = 32768;

// For a call on the host with no attributes. It keeps the GIL.
void run_native_kernel(const Kernel& kernel, const OarlockTensor* const* inputs, size_t count,
                       const OarlockTensor& output);
// `outputs` points to an array for each of the op's results.
void run_native_kernel(const Kernel& kernel, const Call& call, const Array* outputs);
void run_native_kernel(const Kernel& kernel, const Call& call, const Descriptors& descriptors);
// Makes a call again on a stream that is being captured, and returns its status. It needs no GIL.
int32_t capture_native_kernel(const Kernel& kernel, const Call& call, const Array* outputs,
                              void* stream);
void run_python_kernel_into(const Kernel& kernel, const Call& call, const Array* outputs);

// For a Python kernel that returns its result, which is not checked here.
py::object run_python_kernel(const Kernel& kernel, const Call& call);
// For the Python kernel that this thread is running: what `make()` gave for one of its operands, as
// OarlockHost::kept. None if that operand is not kept.
py::object kept_for_python_kernel(py::handle operand, const std::string& tag, py::handle make);
// Checks what such a kernel returned on the host. Gives `destination`, filled, if there is one, and
// otherwise a fresh and contiguous array.
Array adopt_ndarray(const py::object& result, const Kernel& kernel, const Result& wanted,
                    const Array* destination);

}  // namespace oarlock
