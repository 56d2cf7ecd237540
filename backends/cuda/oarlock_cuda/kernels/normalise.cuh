// Softmax and the norms of rows. The inputs are contiguous, and the output is laid out as they are.
#pragma once

#include "threads.cuh"

namespace oarlock_cuda {

// A lane's elements, a tile at a time. A line of one tile is read once, and stays in registers.
// Packs cover the aligned part of a line, and each element at its ends goes to a lane of its own.
// `IsShort` saves the registers for all that, where each line is one tile of whole packs.
template <class T, int Width, bool IsShort, bool IsPaired = false>
class Tiles {
 public:
  using Real = Wide<T>;
  // What a visitor does not use is not loaded.
  struct Element {
    Real x, other, weight, bias;
  };

  Tiles(const NormaliseArguments& a, const Lane& lane)
      : a_(a), lane_(lane), begin_(IsShort ? 0 : lane.begin), end_(lane.end) {
    if constexpr (kHasEdges) {
      const int head = int(lesser(-(lane.offset + begin_) & (Width - 1), end_ - begin_));
      const int tail = int((end_ - begin_ - head) & (Width - 1));
      begin_ += head, end_ -= tail, edges_ = head + tail;
      if (lane.number < edges_) edge_.load(a, offset(edge_position()));
    }
    load(begin_);
  }

  // Of the tile at hand, over all lanes.
  int count() const { return in_packs() + (base_ == begin_ ? edges_ : 0); }

  // Of the tile at hand, which at first is the first.
  template <class Visit>
  void each_element(Visit visit) const {
    each_piece([&](const auto& piece, i64 at) {
      const auto elements = piece.elements(a_, at);
#pragma unroll
      for (const Element& element : elements.items) visit(element);
    });
  }

  // From the tile at hand to the last.
  template <class Visit>
  void each_tile(Visit visit) {
    for (;; load(base_ + tile_length())) {
      visit();
      if (IsShort || base_ + tile_length() >= end_) break;
    }
  }

  // Stores `finish(element)` for the tile at hand, and then for the others. It goes backwards,
  // since what was read last is the likeliest to be in the cache.
  template <class Finish>
  void store(Finish finish) {
    if (!lane_.has_line) return;
    for (const i64 start = base_;;) {
      each_piece([&](const auto& piece, i64 at) {
        store_pack(static_cast<T*>(a_.output) + offset(at), piece.results(a_, at, finish));
      });
      const i64 next = base_ > begin_ ? base_ - tile_length() : last_base();
      if (IsShort || next == start) break;
      load(next);
    }
  }

 private:
  static constexpr bool kHasEdges = Width > 1 && !IsShort;
  static constexpr int kPacks = kCachedPerLane / Width;

  template <int N>
  struct Piece {
    struct Elements {
      Element items[N];
    };

    void load(const NormaliseArguments& a, i64 offset) {
      x = load_words<N>(static_cast<const T*>(a.input) + offset);
      if constexpr (IsPaired) other = load_words<N>(static_cast<const T*>(a.other) + offset);
    }

    static Pack<T, N> from_row(const void* row, i64 at, T otherwise) {
      const T* data = static_cast<const T*>(row);
      if (data != nullptr && (IsShort || at % N == 0)) return load_pack<N>(data + at);
      Pack<T, N> pack;
#pragma unroll
      for (int i = 0; i < N; ++i) pack.items[i] = data != nullptr ? data[at + i] : otherwise;
      return pack;
    }

    Elements elements(const NormaliseArguments& a, i64 at) const {
      const auto xs = bit_cast<Pack<T, N>>(x), others = bit_cast<Pack<T, N>>(IsPaired ? other : x);
      const auto weights = from_row(a.weight, at, narrow<T>(Real(1)));
      const auto biases = from_row(a.bias, at, narrow<T>(Real(-0.0)));
      Elements all;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        all.items[i] = {widen(xs.items[i]), widen(others.items[i]), widen(weights.items[i]),
                        widen(biases.items[i])};
      }
      return all;
    }

    template <class Finish>
    Pack<T, N> results(const NormaliseArguments& a, i64 at, Finish finish) const {
      const Elements all = elements(a, at);
      Pack<T, N> pack;
#pragma unroll
      for (int i = 0; i < N; ++i) pack.items[i] = narrow<T>(finish(all.items[i]));
      return pack;
    }

    Words<T, N> x, other;
  };

  int tile_length() const { return lane_.lanes * kCachedPerLane; }
  i64 last_base() const { return begin_ + (greater<i64>(end_ - begin_ - 1, 0) & -tile_length()); }
  int in_packs() const { return int(lesser<i64>(end_ - base_, tile_length())); }
  i64 offset(i64 at) const { return lane_.offset + (Width > 1 ? at : at * a_.lines.step); }
  i64 edge_position() const {
    const i64 at = lane_.begin + lane_.number;
    return at < begin_ ? at : at - begin_ + end_;
  }

  template <class Visit>
  void each_pack(Visit visit) const {
    const int count = in_packs();
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      const int at = (k * lane_.lanes + lane_.number) * Width;
      if (at < count) visit(k, base_ + at);
    }
  }

  template <class Visit>
  void each_piece(Visit visit) const {
    each_pack([&](int k, i64 at) { visit(packs_[k], at); });
    if constexpr (kHasEdges) {
      if (base_ == begin_ && lane_.number < edges_) visit(edge_, edge_position());
    }
  }

  void load(i64 base) {
    base_ = base;
    each_pack([&](int k, i64 at) { packs_[k].load(a_, offset(at)); });
  }

  const NormaliseArguments& a_;
  const Lane& lane_;
  i64 begin_, end_;  // Of the packs.
  i64 base_;         // Of the tile at hand.
  int edges_ = 0;
  Piece<Width> packs_[kPacks];
  Piece<1> edge_;
};

template <class T>
T sum_over_lanes(const Lines& lines, T value) {
  return over_lanes(lines, value, [](T x, T y) { return x + y; });
}

// Where lines are cut into chunks, a first launch leaves the Weights of each, and a second stores.
template <class T, int Width, bool IsShort, bool TakesLog>
struct Softmax {
  using Arguments = NormaliseArguments;
  using Real = Wide<T>;

  struct Weights {
    // Elements that are all minus infinity add nothing, where their own peak would give NaN.
    Real origin() const { return peak == lowest<Real>() ? 0 : peak; }

    void raise_peak(Real higher) {
      if (peak == higher) return;
      const Real earlier = peak;
      peak = higher;
      total = total + units == 0 ? 0 : (total + units) * exp(earlier - origin());
      units = 0;
    }

    Real peak = lowest<Real>();
    f64 total = 0;  // Relative to the peak.
    // For the logarithm, weights of 1 are counted apart, since they would round away the others.
    f64 units = 0;
  };
  static_assert(sizeof(Weights) <= kLargestState);

  static Weights of_elements(Tiles<T, Width, IsShort>& tiles) {
    Weights weights;
    tiles.each_tile([&] {
      Real peak = weights.peak;
      tiles.each_element([&](const auto& item) { peak = fmax(peak, item.x); });
      weights.raise_peak(peak);
      const Real shift = weights.origin();
      Real sum = 0;
      int peaks = 0;
      tiles.each_element([&](const auto& item) {
        const bool is_peak = TakesLog && item.x - shift == 0;
        peaks += is_peak;
        sum += is_peak ? 0 : exp(item.x - shift);
      });
      weights.total += sum;
      weights.units += peaks;
    });
    return weights;
  }

  static Weights& of_chunk(const Arguments& a, const Lane& lane, u32 chunk) {
    return static_cast<Weights*>(a.states)[lane.first_state + chunk * a.lines.inner.value];
  }

  static Weights of_chunks(const Arguments& a, const Lane& lane) {
    Weights weights;
    for (u32 chunk = lane.number; chunk < a.lines.chunks; chunk += lane.lanes) {
      Weights more = of_chunk(a, lane, chunk);
      weights.raise_peak(fmax(weights.peak, more.peak));
      more.raise_peak(weights.peak);
      weights.total += more.total;
      weights.units += more.units;
    }
    return weights;
  }

  static void run(const Arguments& a) {
    const Lane lane(a.lines);
    Tiles<T, Width, IsShort> tiles(a, lane);
    const bool reads_states = !IsShort && a.lines.chunks > 1 && !a.writes_states;
    Weights own = reads_states ? of_chunks(a, lane) : of_elements(tiles);
    const Real peak = over_lanes(a.lines, own.peak, [](Real x, Real y) { return fmax(x, y); });
    own.raise_peak(peak);
    const Real sum = sum_over_lanes(a.lines, Real(own.total));
    const Real units = TakesLog ? sum_over_lanes(a.lines, Real(own.units)) : 0;
    if (!IsShort && a.writes_states) {
      if (lane.has_line && lane.number == 0) of_chunk(a, lane, lane.chunk) = {peak, sum, units};
      return;
    }
    const Real factor = TakesLog ? log1p(units - 1 + sum) : 1 / sum;
    tiles.store([&](const auto& item) {
      return TakesLog ? item.x - peak - factor : exp(item.x - peak) * factor;
    });
  }
};

template <class T, int Width, bool IsShort>
struct RmsNorm {
  using Arguments = NormaliseArguments;
  using Real = Wide<T>;

  static void run(const Arguments& a) {
    const Lane lane(a.lines);
    Tiles<T, Width, IsShort> tiles(a, lane);
    f64 squares = 0;
    tiles.each_tile([&] {
      tiles.each_element(
          [&](const auto& item) { squares = fma(f64(item.x), f64(item.x), squares); });
    });
    const f64 mean_square = sum_over_lanes(a.lines, squares) / f64(a.lines.length);
    const Real scale = Real(rsqrt(mean_square + a.epsilon));
    tiles.store([&](const auto& item) { return item.x * scale * item.weight; });
  }
};

// The other input, if any, is added first.
template <class T, int Width, bool IsShort, bool Adds>
struct LayerNorm {
  using Arguments = NormaliseArguments;
  using Real = Wide<T>;
  struct Moments {
    Moments operator+(const Moments& other) const {
      return {first + other.first, second + other.second};
    }
    f64 first, second;
  };

  static void run(const Arguments& a) {
    const Lane lane(a.lines);
    Tiles<T, Width, IsShort, Adds> tiles(a, lane);
    const auto value = [](const auto& item) { return Adds ? item.x + item.other : item.x; };
    // The moments are taken about the mean of the first tile, so that little cancels.
    const Real rough_share = Real(1) / Real(tiles.count());
    Real rough = 0;
    tiles.each_element([&](const auto& item) { rough = fma(value(item), rough_share, rough); });
    rough = sum_over_lanes(a.lines, rough);
    Moments sums{};
    tiles.each_tile([&] {
      tiles.each_element([&](const auto& item) {
        const f64 deviation = value(item) - rough;
        sums = {sums.first + deviation, fma(deviation, deviation, sums.second)};
      });
    });
    sums = sum_over_lanes(a.lines, sums);
    const f64 share = 1 / f64(a.lines.length);
    const f64 rest = sums.first * share;
    const Real scale = Real(rsqrt(greater(sums.second * share - rest * rest, 0.0) + a.epsilon));
    tiles.store([&](const auto& item) {
      return (value(item) - rough - Real(rest)) * scale * item.weight + item.bias;
    });
  }
};

}  // namespace oarlock_cuda
