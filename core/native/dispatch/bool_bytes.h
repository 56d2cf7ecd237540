// Any nonzero byte is true. Kernels write only 0 and 1, but another library may write any byte to
// memory that it shares, which is not ours to change. So kernels get a normalised copy.
#pragma once

#include "runtime/array.h"

namespace oarlock {

inline bool is_shared_bool(const Array& array) {
  return array.dtype == DType::Bool && array.storage &&
         (array.storage.is_adopted() || array.storage.times_lent() > 0);
}

// For bools on the host. It may be false for a view with gaps, whatever the view holds.
bool holds_only_0_and_1(const Array& array);
// The array itself if that is true of it, and otherwise a copy of which it is.
Array normalised_bools(const Array& array);

}  // namespace oarlock
