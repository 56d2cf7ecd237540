// The loop that every elementwise op shares, and every program of them.
#pragma once

#include "formulas.cuh"

namespace oarlock_cuda {

// An input of a Map is the type of its elements, if it can be loaded in packs, or one of these.

// It has one value everywhere.
template <class T>
struct UniformInput;
// It has any strides and alignment, and a pack may run on into its next row.
template <class T>
struct GatheredInput;

// Where a pack's elements are in one input.
struct PackSpan {
  i64 first;
  i64 next_row;  // That of the first element after `in_row`.
  int in_row;
};

template <class T>
T single_value(const MapOperand& input, i64 offset) {
  return input.data != nullptr ? static_cast<const T*>(input.data)[offset]
                               : bit_cast<T>(input.scalar);
}

// A thread's `Count` packs of one input.
template <class T, int Width, int Count>
struct Loaded {
  static constexpr int kItemsize = sizeof(T);
  static constexpr bool kIsGathered = false;

  void load(int k, const MapOperand& input, const PackSpan& span) {
    if (input.data != nullptr && (Width == 1 || input.strides[0] != 0)) {
      words[k] = load_words<Width>(static_cast<const T*>(input.data) + span.first);
      return;
    }
    const T value = single_value<T>(input, span.first);
    Pack<T, Width> pack;
#pragma unroll
    for (T& item : pack.items) item = value;
    words[k] = bit_cast<Words<T, Width>>(pack);
  }
  T at(int k, int i) const { return bit_cast<Pack<T, Width>>(words[k]).items[i]; }

  Words<T, Width> words[Count];
};

template <class T, int Width, int Count>
struct Loaded<UniformInput<T>, Width, Count> {
  static constexpr int kItemsize = 1;  // It does not narrow the packs.
  static constexpr bool kIsGathered = false;

  void load(int k, const MapOperand& input, const PackSpan&) {
    if (k == 0) value = single_value<T>(input, 0);
  }
  T at(int, int) const { return value; }

  T value;
};

template <class T, int Width, int Count>
struct Loaded<GatheredInput<T>, Width, Count> {
  static constexpr int kItemsize = sizeof(T);
  static constexpr bool kIsGathered = true;

  void load(int k, const MapOperand& input, const PackSpan& span) {
    const T* data = static_cast<const T*>(input.data);
    i64 offset = span.first;
#pragma unroll
    for (int i = 0; i < Width; ++i, offset += input.strides[0]) {
      if (i > 0 && i == span.in_row) offset = span.next_row;
      items[k][i] = data[offset];
    }
  }
  T at(int k, int i) const { return items[k][i]; }

  T items[Count][Width];
};

template <class Formula, class Out, class... Inputs>
struct Map {
  static constexpr int kInputs = sizeof...(Inputs);
  using Arguments = MapArguments<kInputs>;

  static constexpr int widest() {
    int bytes = sizeof(Out);
    ((bytes = Loaded<Inputs, 1, 1>::kItemsize > bytes ? Loaded<Inputs, 1, 1>::kItemsize : bytes),
     ...);
    return bytes;
  }
  static constexpr int kWidth = kPackBytes / widest();
  static constexpr int kPerThread = kMapPacks * kWidth;
  static constexpr int kLooseAtOnce = kPerThread < 4 ? kPerThread : 4;
  static constexpr bool kGathers = (Loaded<Inputs, 1, 1>::kIsGathered || ...);

  struct Offsets {
    i64 output;
    i64 inputs[kInputs];
  };

  static Offsets locate(const Arguments& a, i64 index) {
    Offsets offsets{};
    const auto move = [&](int axis, i64 steps) {
      offsets.output += steps * a.output.strides[axis];
#pragma unroll
      for (int i = 0; i < kInputs; ++i) offsets.inputs[i] += steps * a.inputs[i].strides[axis];
    };
    int axis = 0;
#pragma unroll 1
    for (; axis < a.rank - 1; ++axis) {
      const Division parts = divide(index, a.lengths[axis]);
      move(axis, parts.remainder);
      index = parts.quotient;
    }
    move(axis, index);
    return offsets;
  }

  // Calls `take(results, offset)` for up to `Count` packs, `gap` apart, that start before `end`.
  template <int Width, int Count, class Take>
  static void compute(const Arguments& a, i64 first, i64 gap, i64 end, Take take) {
    compute_in<Width, Count>(a, first, gap, end, take, Loaded<Inputs, Width, Count>()...);
  }

  // All loads come first, so that they overlap.
  template <int Width, int Count, class Take>
  static void compute_in(const Arguments& a, i64 first, i64 gap, i64 end, Take take,
                         Loaded<Inputs, Width, Count>... inputs) {
    i64 targets[Count];
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      const i64 index = first + k * gap;
      if (index >= end) break;
      const Offsets offsets = locate(a, index);
      Offsets next_row = offsets;
      int in_row = Width;
      if constexpr (kGathers && Width > 1) {
        if (a.rank > 1)
          in_row =
              int(lesser<i64>(a.lengths[0].value - divide(index, a.lengths[0]).remainder, Width));
        if (in_row < Width) next_row = locate(a, index + in_row);
      }
      int i = 0;
      ((inputs.load(k, a.inputs[i], {offsets.inputs[i], next_row.inputs[i], in_row}), ++i), ...);
      targets[k] = offsets.output;
    }
    const Formula formula{a.alarm};
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      if (first + k * gap >= end) break;
      Pack<Out, Width> results;
#pragma unroll
      for (int i = 0; i < Width; ++i)
        results.items[i] = narrow<Out>(formula(widen(inputs.at(k, i))...));
      take(results, targets[k]);
    }
  }

  static void run(const Arguments& a) {
    const i64 first = i64(blockIdx.x) * (kThreads * kPerThread);
    const bool has_whole_packs = first + kThreads * kPerThread <= a.count || a.count % kWidth == 0;
    const auto store = [&](const auto& results, i64 offset) {
      store_pack(static_cast<Out*>(a.output.data) + offset, results);
    };
    if (kWidth > 1 && a.is_packed && has_whole_packs) {
      return compute<kWidth, kMapPacks>(a, first + threadIdx.x * kWidth, kThreads * kWidth, a.count,
                                        store);
    }
#pragma unroll 1
    for (int done = 0; done < kPerThread && first + done * kThreads < a.count;
         done += kLooseAtOnce) {
      compute<1, kLooseAtOnce>(a, first + done * kThreads + threadIdx.x, kThreads, a.count, store);
    }
  }
};

// One op of a generated formula, whose values are the bits of elements. It takes the arguments of
// the op's own Map, and so gives the same bits.
template <class Formula, class Out, class... Inputs, class... Bits>
auto stage(const Alarm& alarm, Bits... operands) {
  return bit_cast<BitsOf<Out>>(narrow<Out>(Formula{alarm}(widen(bit_cast<Inputs>(operands))...)));
}

}  // namespace oarlock_cuda
