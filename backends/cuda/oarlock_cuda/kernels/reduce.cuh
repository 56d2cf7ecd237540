// The loops of reductions and scans. They use no atomics, so results are deterministic.
#pragma once

#include "reducers.cuh"

namespace oarlock_cuda {

template <class Reducer>
struct Reduce {
  using Arguments = ReduceArguments;
  using T = typename Reducer::Element;
  using State = typename Reducer::State;
  static_assert(sizeof(State) <= kLargestState);

  static constexpr int kWidth = kPackBytes / sizeof(T);
  static constexpr int kLooseAtOnce = sizeof(T) < 4 ? 16 : 8;

  template <int N>
  static void add(State& state, const T (&items)[N], i64 first, i64 step) {
    Wide<T> wide[N];
#pragma unroll
    for (int i = 0; i < N; ++i) wide[i] = widen(items[i]);
    state = Reducer::combine(state, Reducer::of(wide, first, step));
  }

  // Requires `begin` to be aligned, and `end` a whole number of packs from it.
  static void add_packs(State& state, const T* line, const Lane& lane, i64 begin, i64 end) {
    const int gap = lane.lanes * kWidth;
    i64 at = begin + lane.number * kWidth;
#pragma unroll 1
    for (; at + (kPacksPerLane - 1) * gap < end; at += kPacksPerLane * gap) {
      Pack<T, kWidth> packs[kPacksPerLane];
#pragma unroll
      for (int k = 0; k < kPacksPerLane; ++k) packs[k] = load_pack<kWidth>(line + at + k * gap);
#pragma unroll
      for (int k = 0; k < kPacksPerLane; ++k) add(state, packs[k].items, at + k * gap, 1);
    }
#pragma unroll 1
    for (; at < end; at += gap) add(state, load_pack<kWidth>(line + at).items, at, 1);
  }

  static void add_loose(State& state, const T* line, i64 step, const Lane& lane, i64 begin,
                        i64 end) {
    const i64 gap = lane.lanes * step;
    i64 at = begin + lane.number;
#pragma unroll 1
    for (; at + (kLooseAtOnce - 1) * lane.lanes < end; at += kLooseAtOnce * lane.lanes) {
      T items[kLooseAtOnce];
#pragma unroll
      for (int k = 0; k < kLooseAtOnce; ++k) items[k] = line[at * step + k * gap];
      add(state, items, at, lane.lanes);
    }
#pragma unroll 1
    for (; at < end; at += lane.lanes) add(state, {line[at * step]}, at, 1);
  }

  static State of_elements(const Arguments& a, const Lane& lane) {
    const T* line = static_cast<const T*>(a.input) + lane.offset;
    State state = Reducer::identity();
    i64 first_pack = lane.end, past_packs = lane.end;
    if (a.lines.step == 1) {
      const i64 to_alignment = -reinterpret_cast<u64>(line + lane.begin) % kPackBytes / sizeof(T);
      first_pack = lesser(lane.begin + to_alignment, lane.end);
      past_packs = lane.end - u64(lane.end - first_pack) % kWidth;
      add_packs(state, line, lane, first_pack, past_packs);
    }
#pragma unroll 1
    for (int is_tail = 0; is_tail < 2; ++is_tail) {
      add_loose(state, line, a.lines.step, lane, is_tail ? past_packs : lane.begin,
                is_tail ? lane.end : first_pack);
    }
    return state;
  }

  static State of_states(const Arguments& a, const Lane& lane) {
    const State* line = static_cast<const State*>(a.input) + lane.offset;
    State state = Reducer::identity();
#pragma unroll 4
    for (i64 at = lane.begin + lane.number; at < lane.end; at += lane.lanes) {
      state = Reducer::combine(state, State(line[at * a.lines.step]));
    }
    return state;
  }

  static void run(const Arguments& a) {
    const Lane lane(a.lines);
    State state = a.reads_states ? of_states(a, lane) : of_elements(a, lane);
    finish(a, lane, state, 1, 0);
  }

  // The lane's line stands for `columns` adjacent ones.
  static void finish(const Arguments& a, const Lane& lane, State state, int columns, int column) {
    state = over_lanes(a.lines, state, [](State x, State y) { return Reducer::combine(x, y); });
    if (!lane.has_line || lane.number != 0) return;
    const i64 index = (lane.first_state + lane.chunk * a.lines.inner.value) * columns + column;
    if (a.writes_states) {
      store_result(a, index, state);
    } else {
      Reducer::finish(a, index, state);
    }
  }
};

// For lines that lie side by side. Each of its Lines is a pack of them, so that loads are wide.
template <class Reducer, int Width>
struct ReduceColumns {
  using Arguments = ReduceArguments;
  using T = typename Reducer::Element;
  using State = typename Reducer::State;

  template <int Rows>
  static void add_rows(State (&states)[Width], const Arguments& a, const Lane& lane, i64 first) {
    const T* input = static_cast<const T*>(a.input) + lane.offset + first * a.lines.step;
    Words<T, Width> rows[Rows];
#pragma unroll
    for (int k = 0; k < Rows; ++k)
      rows[k] = load_words<Width>(input + k * lane.lanes * a.lines.step);
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      T column[Rows];
#pragma unroll
      for (int k = 0; k < Rows; ++k) column[k] = bit_cast<Pack<T, Width>>(rows[k]).items[i];
      Reduce<Reducer>::add(states[i], column, first, lane.lanes);
    }
  }

  static void run(const Arguments& a) {
    const Lane lane(a.lines);
    State states[Width];
#pragma unroll
    for (State& state : states) state = Reducer::identity();
    i64 at = lane.begin + lane.number;
#pragma unroll 1
    for (; at + (kPacksPerLane - 1) * lane.lanes < lane.end; at += kPacksPerLane * lane.lanes)
      add_rows<kPacksPerLane>(states, a, lane, at);
#pragma unroll 1
    for (; at < lane.end; at += lane.lanes) add_rows<1>(states, a, lane, at);
#pragma unroll
    for (int i = 0; i < Width; ++i) Reduce<Reducer>::finish(a, lane, states[i], Width, i);
  }
};

// The input is contiguous, and the output is laid out as it is.
template <class Reducer>
struct Scan {
  using Arguments = ScanArguments;
  using T = typename Reducer::Element;
  using State = typename Reducer::State;

  // Minus zero, unlike zero, changes no sum.
  static State identity() { return Reducer::identity() == 0 ? -State(0) : Reducer::identity(); }

  static State of_earlier_chunks(const Arguments& a, const Lane& lane) {
    State state = identity();
    if (lane.chunk == 0) return state;
    const State* totals = static_cast<const State*>(a.totals) + lane.first_state;
    for (u32 chunk = lane.number; chunk < lane.chunk; chunk += lane.lanes) {
      state = Reducer::combine(state, totals[chunk * a.lines.inner.value]);
    }
    return over_lanes(a.lines, state, [](State x, State y) { return Reducer::combine(x, y); });
  }

  template <class Out>
  static void store(const Arguments& a, i64 offset, i64 count, State before,
                    const State (&run)[kScanRun]) {
    Out* output = static_cast<Out*>(a.output) + offset;
    Pack<Out, kScanRun> results;
#pragma unroll
    for (int i = 0; i < kScanRun; ++i)
      results.items[i] = narrow<Out>(Reducer::combine(before, run[i]));
    if (a.is_packed && count >= kScanRun) return store_pack(output, results);
#pragma unroll
    for (int i = 0; i < kScanRun; ++i) {
      if (i < count) output[i * a.lines.step] = results.items[i];
    }
  }

  static void run(const Arguments& a) {
    const Lane lane(a.lines);
    State carried = of_earlier_chunks(a, lane);
    for (i64 base = lane.begin; base < lane.end; base += lane.lanes * kScanRun) {
      const i64 first = base + lane.number * kScanRun;
      const i64 count = lane.end - first;
      const i64 offset = lane.offset + first * a.lines.step;
      const T* input = static_cast<const T*>(a.input);
      Pack<T, kScanRun> pack;
      if (a.is_packed && count >= kScanRun) {
        pack = load_pack<kScanRun>(input + offset);
      } else {
#pragma unroll
        for (int i = 0; i < kScanRun; ++i) {
          if (i < count) pack.items[i] = input[offset + i * a.lines.step];
        }
      }
      State run[kScanRun];
      State total = identity();
#pragma unroll
      for (int i = 0; i < kScanRun; ++i) {
        if (i < count) total = Reducer::combine(total, State(widen(pack.items[i])));
        run[i] = total;
      }
      State before = carried;
#pragma unroll 1
      for (int bit = 0; bit < a.lines.lane_bits; ++bit) {
        const State other = exchange(total, a.lines.lane_shift + bit);
        if (lane.number >> bit & 1) before = Reducer::combine(before, other);
        total = Reducer::combine(total, other);
      }
      carried = Reducer::combine(carried, total);
      if (!lane.has_line || count <= 0) continue;
      if (!kIsFloat<T> && a.widens) {
        store<State>(a, offset, count, before, run);
      } else {
        store<T>(a, offset, count, before, run);
      }
    }
  }
};

}  // namespace oarlock_cuda
