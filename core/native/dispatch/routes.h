// Which kernel takes a call. The order of candidates is decided in Python and cached here.
#pragma once

#include "dispatch/kernel.h"

namespace oarlock {

// The fields of the Python DispatchState in force, which `use_backend`, `profile` and `explain`
// set.
class DispatchState {
 public:
  static DispatchState current();

  py::handle choice() const { return field(0); }
  bool is_profiled() const { return PyTuple_GET_SIZE(field(1).ptr()) > 0; }
  // None, or a function that is shown each call in place of running it.
  py::handle probe() const { return field(2); }

 private:
  py::handle field(Py_ssize_t index) const { return PyTuple_GET_ITEM(tuple_.ptr(), index); }

  py::object tuple_;
};

// Called whenever the kernels or the process-wide choice change.
void invalidate_routes();
// Changes with each such call.
uint64_t routes_generation();
// The reason why the kernel declines the call, or None. A call with open lengths is not declined.
py::object reason_to_decline(const Kernel& kernel, const Call& call);
// Null where the cached route does not settle the call, and Python must.
const Kernel* find_routed_kernel(const Call& call, const DispatchState& state);
// The kernel or decomposition that Python chose for a call like this one, or None.
py::object recall_choice(const Call& call);
// Unless `is_exact`, the choice also holds for operands of other lengths and strides.
void remember_choice(const Call& call, py::object chosen, bool is_exact);
// The native kernel that gets every call on the host in this dtype. Null if that is not yet known,
// or if a profile or a probe must see the call. It runs no Python code.
const Kernel* find_certain_kernel(const Op& op, DType dtype);
// The kernel for a `clone` or `astype` that the runtime itself needs.
const Kernel& find_mover(const Call& call);

}  // namespace oarlock
