// The windows that convolution and pooling slide over images of shape (N, C, H, W).
#pragma once

#include "support/call.h"

namespace oarlock_cpu {

// Along one axis.
struct Slide {
  // `axis` is 0 for the height and 1 for the width. Reads the call's `stride` and `padding`.
  Slide(const OarlockCall* call, int axis, int64_t length, int64_t windows, int64_t taps,
        int64_t dilation)
      : length(length),
        windows(windows),
        taps(taps),
        dilation(dilation),
        stride(attribute(call, "stride").integers[axis]) {
    const OarlockAttribute& padding = attribute(call, "padding");
    const bool is_same = padding.kind == OARLOCK_ATTRIBUTE_NONE;
    const int64_t least = std::max<int64_t>((windows - 1) * stride + span() - length, 0);
    before = is_same ? least / 2 : padding.integers[axis == 0 ? 0 : 2];
    after = is_same ? least - before : padding.integers[axis == 0 ? 1 : 3];
  }

  int64_t span() const { return (taps - 1) * dilation + 1; }

  int64_t length;
  int64_t windows;
  int64_t taps;
  int64_t dilation;
  int64_t stride;
  int64_t before;
  int64_t after;
};

}  // namespace oarlock_cpu
