// Indices that a call's operands give along an axis.
#pragma once

#include <oarlock.h>

#include <cinttypes>
#include <cstdio>

namespace oarlock_cpu {

// Counts a negative index from the end. The result is negative if it is out of range.
inline int64_t position_of(int64_t index, int64_t length) {
  index += index < 0 ? length : 0;
  return index < length ? index : -1;
}

inline int32_t refuse_index(const OarlockCall* call, int64_t index, int64_t length) {
  char message[128];
  std::snprintf(message, sizeof message,
                "index %" PRId64 " is out of range for an axis of length %" PRId64, index, length);
  return call->host->fail(call, OARLOCK_INDEX_ERROR, message);
}

}  // namespace oarlock_cpu
