// Running a call whose operands are ready for a kernel.
#pragma once

#include "dispatch/kernel.h"
#include "ops/call.h"

namespace oarlock {

// Picks a kernel or the decomposition, and runs it. The result is fresh and contiguous, unless a
// `destination` of the output's shape and dtype is offered: then it is written there.
Array execute(Call& call, const Array* destination = nullptr);

// Whether the kernel may be given `destination` as its output, or must fill a fresh one first.
bool can_write_to(const Kernel& kernel, const Call& call, const Array& destination);

// As `execute`, for an op with several results.
std::vector<Array> execute_for_several(Call& call);

// Runs `clone` or `astype` for the runtime's own needs, such as meeting a kernel's layout. That is
// not the user's op, so no profile shows it, and the fallback policy applies only if it leaves a
// device.
Array execute_internally(Call& call, const Array* destination = nullptr);
// `clone` by that way.
Array internal_copy(const Array& source, const Array* destination = nullptr);

// The array itself if it is on `device`, and otherwise a contiguous copy there.
Array moved(const Array& source, const Device& device);

// Calls of those two ops that skip the checks on arguments.
Call clone_call(const Array& source);
Call astype_call(const Array& source, DType dtype);

// Requires a kernel that `fills_output()`, and operands that suit it.
void fill_outputs(const Kernel& kernel, const Call& call, const Array* outputs);

}  // namespace oarlock
