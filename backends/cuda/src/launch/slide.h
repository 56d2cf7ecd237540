// Windows that slide over images of shape (N, C, H, W), as an op's attributes describe them.
#pragma once

#include "launch/table.h"

namespace oarlock_cuda {

// Along one axis: 0 is down, and 1 across.
struct Slide {
  Slide(const OarlockCall& call, int axis, const OarlockTensor& x, const OarlockTensor& y, i64 size,
        i64 dilation = 1)
      : length(x.shape[2 + axis]),
        windows(y.shape[2 + axis]),
        size(size),
        stride(attribute_of(call, "stride").integers[axis]),
        dilation(dilation) {
    const OarlockAttribute& padding = attribute_of(call, "padding");
    const bool is_same = padding.kind == OARLOCK_ATTRIBUTE_NONE;
    const i64 least = std::max<i64>((size - 1) * dilation - (length - 1) % stride, 0);
    before = is_same ? least / 2 : padding.integers[2 * i64{axis}];
    after = is_same ? least - before : padding.integers[2 * axis + 1];
  }

  i64 length, windows, size, stride, dilation;
  i64 before, after;
};

}  // namespace oarlock_cuda
