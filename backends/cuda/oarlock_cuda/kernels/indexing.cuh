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
