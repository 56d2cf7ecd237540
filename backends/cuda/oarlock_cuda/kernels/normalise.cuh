// Softmax and layer norm. The input is contiguous, and the output is laid out as it is.
#pragma once

#include "threads.cuh"

namespace oarlock_cuda {

// A lane's elements, a tile at a time. A line of one tile is read once, and stays in registers.
template <class T, int Width>
class Tiles {
 public:
  Tiles(const NormaliseArguments& a, const Lane& lane) : a_(a), lane_(lane) {}

  template <class Visit>
  void each_tile(Visit visit) {
    const T* input = static_cast<const T*>(a_.input);
    for (base_ = 0; base_ < lane_.end; base_ += lane_.lanes * kCachedPerLane) {
      if (base_ != loaded_) {
        each_pack([&](int k, i64 at) { packs_[k] = load_words<Width>(input + offset(at)); });
      }
      loaded_ = base_;
      visit();
    }
  }

  // Within `each_tile`.
  template <class Visit>
  void each_element(Visit visit) const {
    each_pack([&](int k, i64) {
#pragma unroll
      for (const T& item : pack(k).items) visit(widen(item));
    });
  }

  // `finish(values, position)` turns a pack of inputs into results.
  template <class Finish>
  void store(Finish finish) {
    if (!lane_.has_line) return;
    each_tile([&] {
      each_pack([&](int k, i64 at) {
        Wide<T> values[Width];
#pragma unroll
        for (int i = 0; i < Width; ++i) values[i] = widen(pack(k).items[i]);
        finish(values, at);
        Pack<T, Width> results;
#pragma unroll
        for (int i = 0; i < Width; ++i) results.items[i] = narrow<T>(values[i]);
        store_pack(static_cast<T*>(a_.output) + offset(at), results);
      });
    });
  }

 private:
  static constexpr int kPacks = kCachedPerLane / Width;

  Pack<T, Width> pack(int k) const { return bit_cast<Pack<T, Width>>(packs_[k]); }
  i64 offset(i64 at) const { return lane_.offset + (Width > 1 ? at : at * a_.lines.step); }

  template <class Visit>
  void each_pack(Visit visit) const {
    const int remaining = int(lesser<i64>(lane_.end - base_, kThreads * kCachedPerLane));
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      const int at = (k * lane_.lanes + lane_.number) * Width;
      if (at < remaining) visit(k, base_ + at);
    }
  }

  const NormaliseArguments& a_;
  const Lane& lane_;
  Words<T, Width> packs_[kPacks];
  i64 base_ = 0;
  i64 loaded_ = -1;
};

template <class T, int Width, bool TakesLog>
struct Softmax {
  using Arguments = NormaliseArguments;
  using Real = Wide<T>;

  // Elements that are all minus infinity add nothing to a sum, where their own peak would give NaN.
  static Real origin(Real peak) { return peak == lowest<Real>() ? 0 : peak; }

  static void run(const Arguments& a) {
    const Lane lane(a.lines);
    Tiles<T, Width> tiles(a, lane);
    Real own_peak = lowest<Real>();
    f64 total = 0;  // Relative to that peak.
    // For the logarithm, weights of 1 are counted apart, since they would round away the others.
    f64 units = 0;
    const auto move_peak = [&](Real from, Real to) {
      if (from == to) return;
      total = total + units == 0 ? 0 : (total + units) * exp(from - origin(to));
      units = 0;
    };
    tiles.each_tile([&] {
      const Real earlier = own_peak;
      tiles.each_element([&](Real x) { own_peak = fmax(own_peak, x); });
      move_peak(earlier, own_peak);
      const Real shift = origin(own_peak);
      Real sum = 0;
      int peaks = 0;
      tiles.each_element([&](Real x) {
        const bool is_peak = TakesLog && x - shift == 0;
        peaks += is_peak;
        sum += is_peak ? 0 : exp(x - shift);
      });
      total += sum;
      units += peaks;
    });
    const Real peak = over_lanes(a.lines, own_peak, [](Real x, Real y) { return fmax(x, y); });
    move_peak(own_peak, peak);
    const auto plus = [](Real x, Real y) { return x + y; };
    const Real sum = over_lanes(a.lines, Real(total), plus);
    const Real factor =
        TakesLog ? log1p(over_lanes(a.lines, Real(units), plus) - 1 + sum) : 1 / sum;
    tiles.store([&](Real(&values)[Width], i64) {
#pragma unroll
      for (Real& x : values) x = TakesLog ? x - peak - factor : exp(x - peak) * factor;
    });
  }
};

template <class T, int Width>
struct LayerNorm {
  using Arguments = NormaliseArguments;
  using Real = Wide<T>;
  struct Moments {
    f64 first, second;
  };

  template <class Apply>
  static void combine(Real (&values)[Width], const void* operand, i64 at, Apply apply) {
    if (operand == nullptr) return;
    const Pack<T, Width> pack = load_pack<Width>(static_cast<const T*>(operand) + at);
#pragma unroll
    for (int i = 0; i < Width; ++i) values[i] = apply(values[i], widen(pack.items[i]));
  }

  static void run(const Arguments& a) {
    const Lane lane(a.lines);
    Tiles<T, Width> tiles(a, lane);
    // The moments are taken about a rough mean, so that little cancels.
    const Real rough_share = Real(1) / Real(a.lines.length);
    Real rough = 0;
    tiles.each_tile([&] {
      Real part = 0;
      tiles.each_element([&](Real x) { part = fma(x, rough_share, part); });
      rough += part;
    });
    rough = over_lanes(a.lines, rough, [](Real x, Real y) { return x + y; });
    Moments sums{};
    tiles.each_tile([&] {
      tiles.each_element([&](Real x) {
        const f64 deviation = x - rough;
        sums = {sums.first + deviation, fma(deviation, deviation, sums.second)};
      });
    });
    sums = over_lanes(a.lines, sums, [](Moments x, Moments y) {
      return Moments{x.first + y.first, x.second + y.second};
    });
    const f64 share = 1 / f64(a.lines.length);
    const f64 rest = sums.first * share;
    const Real scale = Real(rsqrt(greater(sums.second * share - rest * rest, 0.0) + a.epsilon));
    tiles.store([&](Real(&values)[Width], i64 at) {
#pragma unroll
      for (Real& x : values) x = (x - rough - Real(rest)) * scale;
      combine(values, a.weight, at, [](Real x, Real weight) { return x * weight; });
      combine(values, a.bias, at, [](Real x, Real bias) { return x + bias; });
    });
  }
};

}  // namespace oarlock_cuda
