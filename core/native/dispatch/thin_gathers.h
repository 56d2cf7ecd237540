// A `take` or `embedding` that reads a small part of a strided or broadcast tensor. Packing that
// tensor for a kernel would cost far more than the result does.
#pragma once

#include "ops/call.h"

namespace oarlock {

bool is_thin_gather(const Call& call);

// The same gather from the flat memory that the tensor spans, with one index for each element of
// the result. Unless `reads_indices`, those are left unset.
Call gather_from_span(const Call& call, bool reads_indices);

}  // namespace oarlock
