// What the windows of a pool cover.
#pragma once

#include "images/windows.h"

namespace oarlock_cpu::pools {

// What a window covers along an axis, within the image. Later windows begin and end no earlier.
struct Span {
  int64_t begin;
  int64_t end;
  double divisor;
};

struct Axis {
  int64_t length;
  int64_t windows;
  Span* spans;  // Null if memory ran out.
};

enum class Kind : uint8_t { Largest, Mean, AdaptiveMean };

inline Axis read_axis(const OarlockCall* call, Kind kind, int index, int64_t length,
                      int64_t windows) {
  const Axis axis{length, windows, scratch<Span>(call, windows)};
  if (axis.spans == nullptr) return axis;
  if (kind == Kind::AdaptiveMean) {
    for (int64_t i = 0; i < windows; ++i) {
      const int64_t begin = i * length / windows;
      const int64_t end = ceil_div((i + 1) * length, windows);
      axis.spans[i] = {begin, end, double(end - begin)};
    }
    return axis;
  }
  const Slide slide(call, index, length, windows, attribute(call, "kernel_size").integers[index],
                    1);
  const bool counts_padding = kind == Kind::Mean && attribute(call, "exclusive").integer == 0;
  const double given = kind == Kind::Mean ? attribute(call, "divisor").real : 0;
  for (int64_t i = 0; i < windows; ++i) {
    const int64_t start = i * slide.stride - slide.before;
    Span& span = axis.spans[i];
    span.begin = std::max<int64_t>(start, 0);
    span.end = std::min(start + slide.taps, length);
    span.divisor = double(counts_padding ? std::min(slide.taps, length + slide.after - start)
                                         : span.end - span.begin);
    if (given > 0) span.divisor = index == 0 ? given : 1;
  }
  return axis;
}

}  // namespace oarlock_cpu::pools
