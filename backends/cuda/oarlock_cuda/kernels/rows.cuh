// Cross entropy, and the gradients that work along rows.
#pragma once

#include "passes.cuh"
#include "row_arguments.h"

namespace oarlock_cuda {

template <class T>
struct RowLane : Lane {
  explicit RowLane(const RowArguments& a) : Lane(a.lines), a(a), row(first_state) {}

  T load(const void* tensor, i64 at) const { return static_cast<const T*>(tensor)[offset + at]; }

  void store(i64 at, Wide<T> value) const {
    if (has_line) static_cast<T*>(a.output)[offset + at] = narrow<T>(value);
  }

  const RowArguments& a;
  i64 row;  // Each has one chunk, and so one state.
};

// The sum of `exp(x - peak)` along a row, in one pass. The label's term is left out, since beside
// it the others may round away.
template <class Real>
struct Rivals {
  template <class T>
  static Rivals of_row(const RowLane<T>& lane, i64 label) {
    Rivals own{lowest<Real>(), 0};
    each_of_lane(
        lane, [&](i64 at) { return lane.load(lane.a.x, at); },
        [&](T element, i64 at) {
          const Real x = widen(element);
          if (!(x <= own.peak)) own = combine(own, {x, 0});
          if (at != label) own.total += own.term(x);
        });
    return combined(lane.a.lines, own);
  }

  static Rivals combine(const Rivals& a, const Rivals& b) {
    Rivals both{greater(a.peak, b.peak), 0};
    both.total = a.total * both.term(a.peak) + b.total * both.term(b.peak);
    return both;
  }

  // Minus infinity adds nothing, even while it is the peak.
  Real term(Real x) const { return x == lowest<Real>() ? 0 : exp(x - peak); }

  Real peak;
  f64 total;
};

// A bad label gives a loss of zero.
template <class T>
struct CrossEntropy {
  using Arguments = RowArguments;
  using Real = Wide<T>;

  static void run(const Arguments& a) {
    const RowLane<T> lane(a);
    const i64 label = a.labels[lane.row];
    const auto rivals = Rivals<Real>::of_row(lane, label);
    if (!lane.has_line || lane.number != 0) return;
    Real loss = 0;
    if (label != a.ignored_label && (label < 0 || label >= a.lines.length)) {
      raise(a.alarm, Fault::kBadIndex, label, a.lines.length);
    } else if (label != a.ignored_label) {
      const Real gap = widen(lane.load(a.x, label)) - rivals.peak;
      loss = log1p(Real(rivals.total + expm1(gap))) - gap;
    }
    static_cast<T*>(a.output)[lane.row] = narrow<T>(loss);
  }
};

template <class T>
struct CrossEntropyGrad {
  using Arguments = RowArguments;
  using Real = Wide<T>;

  static void run(const Arguments& a) {
    const RowLane<T> lane(a);
    const i64 label = a.labels[lane.row];
    const auto rivals = Rivals<Real>::of_row(lane, label);
    const auto load = [&](i64 at) { return lane.load(a.x, at); };
    const bool is_class = label >= 0 && label < a.lines.length;
    const f64 total = rivals.total + (is_class ? exp(widen(load(label)) - rivals.peak) : 0);
    const Real factor = Real(element_or<T>(a.slopes, lane.row, 0) / total);
    each_of_lane(lane, load, [&](T x, i64 at) {
      const Real error = at == label ? Real(-rivals.total) : exp(widen(x) - rivals.peak);
      lane.store(at, label == a.ignored_label ? 0 : error * factor);
    });
  }
};

template <class T>
struct Sloped {
  T slope, x;
};

// Its `x` is the result of softmax.
template <class T>
struct SoftmaxGrad {
  using Arguments = RowArguments;

  static void run(const Arguments& a) {
    const RowLane<T> lane(a);
    const auto load = [&](i64 at) {
      return Sloped<T>{lane.load(a.slopes, at), lane.load(a.x, at)};
    };
    f64 own = 0;
    each_of_lane(lane, load,
                 [&](Sloped<T> item, i64) { own += widen(item.slope) * widen(item.x); });
    const auto total = Wide<T>(over_lanes(a.lines, own, [](f64 x, f64 y) { return x + y; }));
    each_of_lane(lane, load, [&](Sloped<T> item, i64 at) {
      lane.store(at, widen(item.x) * (widen(item.slope) - total));
    });
  }
};

template <class T>
struct LayerNormGrad {
  using Arguments = RowArguments;
  using Real = Wide<T>;

  static void run(const Arguments& a) {
    const RowLane<T> lane(a);
    const LineMoments moments = combined(a.lines, LineMoments::of_lane(lane, [&](i64 at) {
                                           return Pack<T, 1>{lane.load(a.x, at)};
                                         }));
    const Standardiser<Real> standard(moments.mean, moments.squares / moments.count, a.epsilon);
    const auto load = [&](i64 at) {
      return Sloped<Real>{widen(lane.load(a.slopes, at)) * element_or<T>(a.weight, at, 1),
                          standard(widen(lane.load(a.x, at)))};
    };
    SlopeSums sums{};
    each_of_lane(lane, load, [&](Sloped<Real> item, i64) { sums.add(item.slope, item.x); });
    sums = combined(a.lines, sums);
    const Real level = Real(sums.plain / moments.count), tilt = Real(sums.weighted / moments.count);
    each_of_lane(lane, load, [&](Sloped<Real> item, i64 at) {
      lane.store(at, (item.slope - level - item.x * tilt) * standard.scale);
    });
  }
};

}  // namespace oarlock_cuda
