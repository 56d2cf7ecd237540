// Keeping a packed weight in place of the weight. See OarlockHost::packed.
#pragma once

#include "support/call.h"

namespace oarlock_cpu {

// As `kept`, for a form from which `unpack` can write the input again. Every kernel that reaches
// this must call `restore` before it reads that input anywhere but in `fill`.
template <class T, class Fill>
const T* kept_alone(const OarlockCall* call, int32_t input, const char* tag, int64_t count,
                    Fill fill, OarlockUnpack unpack) {
  const OarlockFill forward = [](void* context, void* memory) {
    (*static_cast<Fill*>(context))(static_cast<T*>(memory));
  };
  return static_cast<const T*>(
      call->host->packed(call, input, tag, size_t(count) * sizeof(T), forward, &fill, unpack));
}

// False if there is no memory, in which case the call has failed.
[[nodiscard]] inline bool restore(const OarlockCall* call, int32_t input) {
  return call->host->restore(call, input) == OARLOCK_OK;
}

}  // namespace oarlock_cpu
