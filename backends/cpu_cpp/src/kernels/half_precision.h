// Half precision for the kernels that read their weights in any dtype.
#pragma once

#include "support/kernel_table.h"

namespace oarlock_cpu {

using Halves = Types<Float16, BFloat16>;

// Runs a float32 kernel on widened copies of the operands, but for a stretch of weights.
int32_t run_widened(const OarlockCall* call, const OarlockKernel& kernel, int32_t first_weight,
                    int32_t weights);

inline OarlockKernel plain_kernel(KernelFunction run) {
  return {sizeof(OarlockKernel), nullptr, nullptr, 0, run, nullptr, nullptr};
}

// Adds a float32 kernel, whose inputs are weights but for the first `Before` and the last `After`.
template <KernelFunction Run, int32_t Before, int32_t After>
void add_with_halves(KernelTable& table, const char* op, uint32_t flags) {
  const KernelFunction widened = [](const OarlockCall* call) {
    return run_widened(call, plain_kernel(Run), Before, call->num_inputs - Before - After);
  };
  table.add(op, kDTypeName<float>, flags, Run);
  table.add_each<Halves>(op, flags, [=](auto /*type*/) { return widened; });
}

}  // namespace oarlock_cpu
