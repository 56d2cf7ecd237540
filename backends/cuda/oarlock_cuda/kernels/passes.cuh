// Passes over a lane's elements, and the statistics that norms and their gradients collect in them.
#pragma once

#include "reducers.cuh"

namespace oarlock_cuda {

// Calls `use(load(position), position)`. Several loads come first, so that they overlap.
template <class Load, class Use>
void each_of_lane(const Lane& lane, Load load, Use use) {
  constexpr int kAtOnce = 4;
#pragma unroll 1
  for (i64 base = lane.begin + lane.number; base < lane.end; base += kAtOnce * lane.lanes) {
    decltype(load(base)) items[kAtOnce];
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) items[k] = load(lesser(base + k * lane.lanes, lane.end - 1));
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (base + k * lane.lanes < lane.end) use(items[k], base + k * lane.lanes);
    }
  }
}

// Null stands for `otherwise` everywhere.
template <class T>
Wide<T> element_or(const void* data, i64 index, Wide<T> otherwise) {
  return data != nullptr ? widen(static_cast<const T*>(data)[index]) : otherwise;
}

// The count, the mean and the sum of squared deviations.
struct LineMoments : Variance<f64>::State {
  // They are taken about the lane's first element, so that little cancels. `load` gives packs.
  template <class Load>
  static LineMoments of_lane(const Lane& lane, Load load) {
    f64 count = 0, origin = 0, sum = 0, squares = 0;
    each_of_lane(lane, load, [&](const auto& pack, i64) {
      if (count == 0 && fabs(f64(widen(pack.items[0]))) < highest<f64>())
        origin = widen(pack.items[0]);
      count += sizeof pack.items / sizeof pack.items[0];
#pragma unroll
      for (const auto item : pack.items) {
        const f64 deviation = widen(item) - origin;
        sum += deviation;
        squares = fma(deviation, deviation, squares);
      }
    });
    const f64 shift = sum / count;
    return {{count, origin + shift, greater(squares - sum * shift, 0.0)}};
  }

  static LineMoments identity() { return {{0, highest<f64>() - highest<f64>(), 0}}; }

  static LineMoments combine(const LineMoments& a, const LineMoments& b) {
    LineMoments both{Variance<f64>::combine(a, b)};
    // The gap between two means says nothing if one is infinite.
    if (both.mean != both.mean && a.count > 0) both.mean = a.mean + b.mean;
    return both;
  }
};

// Takes an element to its number of standard deviations from the mean.
template <class Real>
struct Standardiser {
  Standardiser(f64 mean, f64 variance, f64 epsilon)
      : mean(Real(mean)),
        rest(fabs(mean) < highest<f64>() ? Real(mean - Real(mean)) : 0),
        scale(Real(rsqrt(variance + epsilon))) {}

  Real operator()(Real x) const { return (x - mean - rest) * scale; }

  Real mean, rest, scale;
};

// The two sums that a norm's gradient needs: of the slopes, and of those times the standard values.
struct SlopeSums {
  static SlopeSums identity() { return {}; }
  static SlopeSums combine(const SlopeSums& a, const SlopeSums& b) {
    return {a.plain + b.plain, a.weighted + b.weighted};
  }

  void add(f64 slope, f64 standard) { *this = {plain + slope, fma(slope, standard, weighted)}; }

  f64 plain, weighted;
};

template <class State>
State combined(const Lines& lines, const State& state) {
  return over_lanes(lines, state,
                    [](const State& a, const State& b) { return State::combine(a, b); });
}

}  // namespace oarlock_cuda
