// Gathering, scattering and joining contiguous tensors.
#pragma once

#include "sort.cuh"

namespace oarlock_cuda {

// A bad index gives zeros.
template <class Unit>
struct Gather {
  using Arguments = GatherArguments;

  static void run(const Arguments& a) {
    const i64 index = thread_number();
    if (index >= a.count) return;
    const auto [slice, column] = divide(index, a.width);
    const auto [outer, choice] = divide(slice, a.chosen);
    const i64 position = checked_position(a.indices[choice], a.length, a.alarm);
    Unit unit{};
    if (position >= 0) {
      unit =
          static_cast<const Unit*>(a.input)[(outer * a.length + position) * a.width.value + column];
    }
    static_cast<Unit*>(a.output)[index] = unit;
  }
};

// The first of each run of equal indices adds them all, in order: atomics are nondeterministic.
template <class T>
struct IndexAdd {
  using Arguments = IndexAddArguments;

  static void run(const Arguments& a) {
    const i64 index = thread_number();
    if (index >= a.count) return;
    const auto [slice, column] = divide(index, a.width);
    const auto [outer, first] = divide(slice, a.chosen);
    const auto* entries = static_cast<const Entry<u64>*>(a.entries);
    const u64 row = entries[first].key;
    if (row >= u64(a.length) || (first > 0 && entries[first - 1].key == row)) return;
    const T* values =
        static_cast<const T*>(a.values) + outer * a.chosen.value * a.width.value + column;
    T& target = static_cast<T*>(a.output)[(outer * a.length + row) * a.width.value + column];
    If<kIsFloat<T>, f64, u64> total = widen(target);
    for (i64 i = first; i < a.chosen.value && entries[i].key == row; ++i) {
      total += widen(values[entries[i].position * a.width.value]);
    }
    target = narrow<T>(total);
  }
};

// Of equal indices, only the last one writes.
template <class Unit>
struct IndexCopy {
  using Arguments = IndexCopyArguments;

  struct Choice {
    i64 slice;
    i64 position;  // Negative if the slice is not written.
  };

  static Choice choice_at(const Arguments& a, i64 turn, i64 chosen) {
    if (const auto* entries = static_cast<const Entry<u64>*>(a.entries)) {
      const u64 key = entries[turn].key;
      const bool is_last = turn + 1 == chosen || entries[turn + 1].key != key;
      return {i64(entries[turn].position), is_last && key < u64(a.length) ? i64(key) : -1};
    }
    const i64 position = checked_position(a.indices[turn * a.index_stride], a.length, a.alarm);
    for (i64 later = turn + 1; later < chosen; ++later) {
      const i64 index = a.indices[later * a.index_stride];
      if (index == position || index == position - a.length) return {turn, -1};
    }
    return {turn, position};
  }

  static void run(const Arguments& a) {
    i64 rest = thread_number(), source = 0, target = 0;
    if (rest >= a.count) return;
    for (int axis = 0; axis < a.rank; ++axis) {
      const auto& [length, value_stride, output_stride] = a.axes[axis];
      const auto [outer, at] = divide(rest, length);
      const Choice choice = axis == a.indexed ? choice_at(a, at, length.value) : Choice{at, at};
      if (choice.position < 0) return;
      source += choice.slice * value_stride;
      target += choice.position * output_stride;
      rest = outer;
    }
    static_cast<Unit*>(a.output)[target] = static_cast<const Unit*>(a.values)[source];
  }
};

template <class Unit>
struct Concat {
  using Arguments = ConcatArguments;

  static void run(const Arguments& a) {
    const i64 index = thread_number();
    if (index >= a.count) return;
    const auto [row, column] = divide(index, a.width);
    int part = 0;
    while (column >= a.starts[part + 1]) ++part;
    const i64 start = a.starts[part];
    static_cast<Unit*>(a.output)[row * a.output_width + column] = static_cast<const Unit*>(
        a.parts[part])[row * (a.starts[part + 1] - start) + column - start];
  }
};

}  // namespace oarlock_cuda
