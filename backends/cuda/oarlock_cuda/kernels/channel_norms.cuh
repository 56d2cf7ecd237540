// Batch norm, its gradient, and group norm. A line of one chunk is summed and then written by one
// launch. Longer ones take two, with the state of each chunk in between.
#pragma once

#include "image_arguments.h"
#include "passes.cuh"

namespace oarlock_cuda {

template <class T, int Width>
struct ChannelLane : Lane {
  using Real = Wide<T>;
  struct Element {
    i64 offset, channel;
  };

  explicit ChannelLane(const ChannelNormArguments& a)
      : Lane(a.lines),
        a(a),
        line(first_state),  // The lines are all along the inner axis.
        first_channel(divide(line, a.groups).remainder * a.group_size) {}

  Element locate(i64 position) const {
    const auto [run, within] = divide(position, a.run);
    return {line * a.line_stride + run * a.run_stride + within,
            first_channel + run * a.channel_step};
  }

  static Pack<T, Width> load(const void* tensor, i64 offset) {
    return static_cast<const Pack<T, Width>*>(tensor)[offset];
  }

  // `value(i)` gives each element of the pack.
  template <class Value>
  void store(i64 offset, Value value) const {
    Pack<T, Width> pack;
#pragma unroll
    for (int i = 0; i < Width; ++i) pack.items[i] = narrow<T>(value(i));
    if (has_line) static_cast<Pack<T, Width>*>(a.output)[offset] = pack;
  }

  Standardiser<Real> given_standardiser() const {
    return {element_or<T>(a.mean, line, 0), element_or<T>(a.variance, line, 1), a.epsilon};
  }

  // Gives the state of the whole line, unless this launch only leaves that of each chunk.
  template <class OfLane>
  auto whole_state(OfLane of_lane) const {
    using State = decltype(of_lane());
    static_assert(sizeof(State) <= kLargestState);
    State* states = static_cast<State*>(a.states) + line * a.lines.chunks;
    State state = State::identity();
    if (a.states == nullptr || a.only_writes_states) {
      state = of_lane();
    } else {
      for (u32 i = number; i < a.lines.chunks; i += lanes) state = State::combine(state, states[i]);
    }
    state = combined(a.lines, state);
    if (a.only_writes_states && has_line && number == 0) states[chunk] = state;
    return state;
  }

  void store_vectors(f64 first, f64 second) const {
    if (a.vectors[0] == nullptr || !has_line || number != 0 || chunk != 0) return;
    static_cast<T*>(a.vectors[0])[line] = narrow<T>(first);
    static_cast<T*>(a.vectors[1])[line] = narrow<T>(second);
  }

  const ChannelNormArguments& a;
  i64 line, first_channel;
};

template <class T, int Width>
struct ChannelNorm {
  using Arguments = ChannelNormArguments;
  using Real = Wide<T>;

  static void run(const Arguments& a) {
    const ChannelLane<T, Width> lane(a);
    const auto load = [&](i64 position) { return lane.load(a.x, lane.locate(position).offset); };
    Standardiser<Real> standard = lane.given_standardiser();
    if (a.mean == nullptr) {
      const LineMoments moments =
          lane.whole_state([&] { return LineMoments::of_lane(lane, load); });
      if (a.only_writes_states) return;
      const f64 variance = moments.squares / moments.count;
      lane.store_vectors(moments.mean, variance);
      standard = {moments.mean, variance, a.epsilon};
    }
    struct Operands {
      i64 offset;
      Pack<T, Width> x;
      Real weight, bias;
    };
    const auto load_all = [&](i64 position) {
      const auto [offset, channel] = lane.locate(position);
      return Operands{offset, lane.load(a.x, offset), element_or<T>(a.weight, channel, 1),
                      element_or<T>(a.bias, channel, 0)};
    };
    each_of_lane(lane, load_all, [&](const Operands& item, i64) {
      lane.store(item.offset,
                 [&](int i) { return standard(widen(item.x.items[i])) * item.weight + item.bias; });
    });
  }
};

template <class T, int Width>
struct BatchNormGrad {
  using Arguments = ChannelNormArguments;
  using Real = Wide<T>;
  struct Operands {
    i64 offset;
    Pack<T, Width> slopes, x;
  };

  static void run(const Arguments& a) {
    const ChannelLane<T, Width> lane(a);
    const Standardiser<Real> standard = lane.given_standardiser();
    const auto load = [&](i64 position) {
      const i64 offset = lane.locate(position).offset;
      return Operands{offset, lane.load(a.y_grad, offset), lane.load(a.x, offset)};
    };
    const SlopeSums sums = lane.whole_state([&] {
      SlopeSums own{};
      each_of_lane(lane, load, [&](const Operands& item, i64) {
#pragma unroll
        for (int i = 0; i < Width; ++i) {
          own.add(widen(item.slopes.items[i]), standard(widen(item.x.items[i])));
        }
      });
      return own;
    });
    if (a.only_writes_states) return;
    lane.store_vectors(sums.weighted, sums.plain);
    const Real level = Real(sums.plain / (a.lines.length * Width));
    const Real tilt = Real(sums.weighted / (a.lines.length * Width));
    const Real scale = standard.scale * element_or<T>(a.weight, lane.line, 1);
    each_of_lane(lane, load, [&](const Operands& item, i64) {
      lane.store(item.offset, [&](int i) {
        return (widen(item.slopes.items[i]) - level - standard(widen(item.x.items[i])) * tilt) *
               scale;
      });
    });
  }
};

}  // namespace oarlock_cuda
