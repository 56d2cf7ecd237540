// The largest element or the mean of each window, and their gradients.
#pragma once

#include "image_arguments.h"
#include "reducers.cuh"

namespace oarlock_cuda {

struct Span {
  i64 begin, end;
};

// Padding included.
inline Span window_span(const PoolAxis& axis, i64 window) {
  Span span{window * axis.stride.value, window * axis.stride.value + axis.size};
  if (axis.scale.value > 1) {
    span = {divide(span.begin, axis.scale).quotient, divide(span.end - 1, axis.scale).quotient + 1};
  }
  return {span.begin - axis.before, span.end - axis.before};
}

inline Span clipped(const Span& span, i64 begin, i64 end) {
  return {greater(span.begin, begin), lesser(span.end, end)};
}

inline Span windows_over(const PoolAxis& axis, i64 position) {
  const i64 scaled = (position + axis.before) * axis.scale.value;
  return {
      scaled < axis.size ? 0 : divide(scaled - axis.size, axis.stride).quotient + 1,
      lesser(divide(scaled + axis.scale.value - 1, axis.stride).quotient + 1, axis.windows.value)};
}

inline f64 mean_divisor(const PoolArguments& a, i64 row, i64 column) {
  const auto size = [](const PoolAxis& axis, i64 window) {
    const Span span = clipped(window_span(axis, window), axis.counted_begin, axis.counted_end);
    return span.end - span.begin;
  };
  return a.divisor != 0 ? a.divisor : f64(size(a.down, row) * size(a.across, column));
}

// This thread's share of a window.
template <class T>
struct WindowLane : Lane {
  explicit WindowLane(const PoolArguments& a) : Lane(a.lines) {
    const auto [line, across] = divide(offset, a.across.windows);
    const auto [plane, down] = divide(line, a.down.windows);
    image = static_cast<const T*>(a.input) + plane * a.down.length.value * a.across.length.value;
    row = down;
    column = across;
  }

  // Calls `visit(value, position)`, in the order of the positions.
  template <class Visit>
  void each_element(const PoolArguments& a, Visit visit) const {
    const Span rows = clipped(window_span(a.down, row), 0, a.down.length.value);
    const Span columns = clipped(window_span(a.across, column), 0, a.across.length.value);
    const int bits = int(a.across_bits);
    for (i64 y = rows.begin + (number >> bits); y < rows.end; y += lanes >> bits) {
      const i64 start = y * a.across.length.value;
#pragma unroll 4
      for (i64 x = columns.begin + (number & ((1 << bits) - 1)); x < columns.end; x += 1 << bits) {
        visit(widen(image[start + x]), start + x);
      }
    }
  }

  bool stores() const { return has_line && number == 0; }

  const T* image;
  i64 row, column;
};

template <class T>
struct MaxPool {
  using Arguments = PoolArguments;
  using Largest = Position<T, true>;

  static void run(const Arguments& a) {
    const WindowLane<T> lane(a);
    auto best = Largest::identity();
    lane.each_element(a, [&](Wide<T> x, i64 at) { best = Largest::combine(best, {at, x}); });
    best = over_lanes(a.lines, best, [](auto x, auto y) { return Largest::combine(x, y); });
    if (!lane.stores()) return;
    if (a.positions != nullptr) {
      a.positions[lane.offset] = best.position;
    } else {
      static_cast<T*>(a.output)[lane.offset] = narrow<T>(best.value);
    }
  }
};

template <class T>
struct MeanPool {
  using Arguments = PoolArguments;

  static void run(const Arguments& a) {
    const WindowLane<T> lane(a);
    f64 total = 0;
    lane.each_element(a, [&](Wide<T> x, i64) { total += x; });
    total = over_lanes(a.lines, total, [](f64 x, f64 y) { return x + y; });
    if (!lane.stores()) return;
    static_cast<T*>(a.output)[lane.offset] =
        narrow<T>(total / mean_divisor(a, lane.row, lane.column));
  }
};

// Each pixel collects from the windows over it, so nothing is written twice.
template <class T>
struct PoolGrad {
  using Arguments = PoolArguments;
  using Real = Wide<T>;

  static void run(const Arguments& a) {
    const i64 index = thread_number();
    if (index >= a.count) return;
    const auto [line, x] = divide(index, a.across.length);
    const auto [plane, y] = divide(line, a.down.length);
    const Span rows = windows_over(a.down, y), columns = windows_over(a.across, x);
    const T* y_grad = static_cast<const T*>(a.input);
    f64 total = 0;
#pragma unroll 1
    for (i64 row = rows.begin; row < rows.end; ++row) {
#pragma unroll 1
      for (i64 column = columns.begin; column < columns.end; ++column) {
        const i64 window = (plane * a.down.windows.value + row) * a.across.windows.value + column;
        if (a.positions == nullptr) {
          total += widen(y_grad[window]) / Real(mean_divisor(a, row, column));
        } else if (a.positions[window] == y * a.across.length.value + x) {
          total += widen(y_grad[window]);
        }
      }
    }
    static_cast<T*>(a.output)[index] = narrow<T>(total);
  }
};

}  // namespace oarlock_cuda
