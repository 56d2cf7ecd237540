// A reduction of the results of a Map, which are never stored.
#pragma once

#include "map.cuh"
#include "reduce.cuh"

namespace oarlock_cuda {

// Its Lines are of packs, whose elements belong to one line, or else each to a column of its own.
template <class Reducer, class Terms, bool TakesColumns>
struct MapReduce {
  using Arguments = MapReduceArguments<Terms::kInputs>;
  using T = typename Reducer::Element;
  static constexpr int kWidth = Terms::kWidth;
  static constexpr int kColumns = TakesColumns ? kWidth : 1;

  static void run(const Arguments& a) {
    const Lane lane(a.reduce.lines);
    typename Reducer::State states[kColumns];
#pragma unroll
    for (auto& state : states) state = Reducer::identity();
    const auto add = [&](const auto& results, i64) {
      const auto terms = bit_cast<Pack<T, kWidth>>(results);
      if constexpr (TakesColumns) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) Reduce<Reducer>::add(states[i], {terms.items[i]}, 0, 0);
      } else {
        Reduce<Reducer>::add(states[0], terms.items, 0, 0);
      }
    };
    const i64 step = a.reduce.lines.step, gap = lane.lanes * step;
    const i64 end = lane.offset + lane.end * step;
#pragma unroll 1
    for (i64 at = lane.offset + (lane.begin + lane.number) * step; at < end; at += kMapPacks * gap)
      Terms::template compute<kWidth, kMapPacks>(a.map, at, gap, end, add);
#pragma unroll
    for (int i = 0; i < kColumns; ++i)
      Reduce<Reducer>::finish(a.reduce, lane, states[i], kColumns, i);
  }
};

}  // namespace oarlock_cuda
