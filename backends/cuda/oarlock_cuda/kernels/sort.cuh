// A merge sort of entries, each an unsigned key and its position. No two are equal, so it is
// stable.
#pragma once

#include "threads.cuh"

namespace oarlock_cuda {

template <class Key>
struct alignas(2 * sizeof(Key)) Entry {
  bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
  Key position, key;
};

// Elements in their order, with NaN as the largest and both zeros alike.
template <class T>
struct ByValue {
  using Key = If<sizeof(T) == 8, u64, u32>;

  static Key key(const SortArguments& a, i64 offset) {
    constexpr Key kSign = Key(1) << (8 * sizeof(Key) - 1);
    const Wide<T> x = widen(static_cast<const T*>(a.input)[offset]);
    Key key;
    if constexpr (kIsFloat<T>) {
      key = x != x ? ~Key(0) : x < 0 ? ~bit_cast<Key>(x) : bit_cast<Key>(x) | kSign;
    } else {
      key = Key(x) ^ (kIsSignedInteger<T> ? kSign : 0);
    }
    return a.descending ? ~key : key;
  }
};

// Indices by the position that they stand for. A bad one gets the largest key.
struct ByIndex {
  using Key = u64;

  static Key key(const SortArguments& a, i64 offset) {
    return checked_position(static_cast<const i64*>(a.input)[offset], a.limit, a.alarm);
  }
};

inline i64 input_offset(const SortArguments& a, i64 line, i64 position) {
  const auto [outer, inner] = divide(line, a.inner);
  return (outer * a.length.value + position) * a.inner.value + inner;
}

// Sorts each segment of a tile with a bitonic network.
template <class Order>
struct SortTiles {
  using Arguments = SortArguments;
  using Key = typename Order::Key;

  template <class Visit>
  static void each_slot(const Arguments& a, Visit visit) {
#pragma unroll 1
    for (int slot = threadIdx.x; slot < kSortTile; slot += kThreads) {
      const auto [line, tile] =
          divide((i64(blockIdx.x) * kSortTile + slot) >> a.segment_bits, a.tiles);
      const i64 position = tile * kSortTile + (slot & ((1 << a.segment_bits) - 1));
      visit(slot, line, position, line < a.lines && position < a.length.value);
    }
  }

  static void run(const Arguments& a) {
    __shared__ Entry<Key> tile[kSortTile];
    each_slot(a, [&](int slot, i64 line, i64 position, bool is_real) {
      tile[slot] = is_real
                       ? Entry<Key>{Key(position), Order::key(a, input_offset(a, line, position))}
                       : Entry<Key>{~Key(0), ~Key(0)};
    });
    __syncthreads();
    for (int half = 1; half < 1 << a.segment_bits; half *= 2) {
      for (int gap = half; gap > 0; gap /= 2) {
#pragma unroll
        for (int k = 0; k < kSortTile / 2 / kThreads; ++k) {
          const int pair = k * kThreads + threadIdx.x;
          const int low = 2 * pair - (pair & (gap - 1));
          const int high = low ^ (gap == half ? 2 * half - 1 : gap);
          const Entry<Key> first = tile[low], second = tile[high];
          if (second < first) tile[low] = second, tile[high] = first;
        }
        __syncthreads();
      }
    }
    each_slot(a, [&](int slot, i64 line, i64 position, bool is_real) {
      if (is_real)
        static_cast<Entry<Key>*>(a.target)[line * a.length.value + position] = tile[slot];
    });
  }
};

// Merges runs in pairs. A block makes one tile of the result.
template <class Key>
struct MergeRuns {
  using Arguments = SortArguments;
  static constexpr int kPerThread = kSortTile / kThreads;

  // How many of the first `count` merged entries come from the left.
  template <class Count>
  static Count split(const Entry<Key>* left, Count left_length, const Entry<Key>* right,
                     Count right_length, Count count) {
    Count low = greater<Count>(count - right_length, 0), high = lesser(count, left_length);
    while (low < high) {
      const Count middle = (low + high) / 2;
      if (left[middle] < right[count - 1 - middle]) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  static void run(const Arguments& a) {
    __shared__ Entry<Key> tile[kSortTile];
    __shared__ i64 splits[2];
    const auto [line, tile_number] = divide(blockIdx.x, a.tiles);
    const i64 first = tile_number * kSortTile;
    const i64 start = first & -(2 * a.run);
    const i64 left_length = lesser(a.run, a.length.value - start);
    const i64 right_length = lesser(a.run, a.length.value - start - left_length);
    const auto* left = static_cast<const Entry<Key>*>(a.source) + line * a.length.value + start;
    const auto* right = left + left_length;
    const int count = int(lesser<i64>(kSortTile, a.length.value - first));
    if (threadIdx.x < 2) {
      splits[threadIdx.x] =
          split(left, left_length, right, right_length, first - start + threadIdx.x * count);
    }
    __syncthreads();
    const int from_left = int(splits[1] - splits[0]);
    left += splits[0];
    right += first - start - splits[0];
    for (int i = threadIdx.x; i < count; i += kThreads) {
      tile[i] = i < from_left ? left[i] : right[i - from_left];
    }
    __syncthreads();
    const int own = lesser<int>(threadIdx.x * kPerThread, count);
    int next_left = split(tile, from_left, tile + from_left, count - from_left, own);
    int next_right = from_left + own - next_left;
    Entry<Key> merged[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      if (own + i == count) break;
      const bool takes_left =
          next_right == count || (next_left < from_left && tile[next_left] < tile[next_right]);
      merged[i] = tile[takes_left ? next_left++ : next_right++];
    }
    // Back through the tile, so that neighbouring threads store neighbouring entries.
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      if (own + i < count) tile[own + i] = merged[i];
    }
    __syncthreads();
    auto* target = static_cast<Entry<Key>*>(a.target) + line * a.length.value + first;
    for (int i = threadIdx.x; i < count; i += kThreads) target[i] = tile[i];
  }
};

// Stores the sorted positions, or the elements that are there.
template <class Key>
struct EmitSorted {
  using Arguments = SortArguments;

  template <class Bits>
  static void copy(const Arguments& a, i64 to, i64 from) {
    static_cast<Bits*>(a.target)[to] = static_cast<const Bits*>(a.input)[from];
  }

  static void run(const Arguments& a) {
    const i64 index = thread_number();
    if (index >= a.lines * a.length.value) return;
    const auto [row, inner] = divide(index, a.inner);
    const auto [outer, rank] = divide(row, a.length);
    const i64 line = outer * a.inner.value + inner;
    const i64 position =
        static_cast<const Entry<Key>*>(a.source)[line * a.length.value + rank].position;
    const i64 from = index + (position - rank) * a.inner.value;
    switch (a.itemsize) {
      case 1: return copy<u8>(a, index, from);
      case 2: return copy<u16>(a, index, from);
      case 4: return copy<u32>(a, index, from);
      case 8: return copy<u64>(a, index, from);
      default: static_cast<i64*>(a.target)[index] = position;
    }
  }
};

// Counts, for each value, the sorted elements that come before it.
template <class T>
struct Search {
  using Arguments = SearchArguments;

  static bool comes_before(Wide<T> x, Wide<T> y) { return x < y || (y != y && x == x); }

  static void run(const Arguments& a) {
    const i64 index = thread_number();
    if (index >= a.count) return;
    const Wide<T> value = widen(static_cast<const T*>(a.values)[index]);
    i64 low = 0, high = a.length;
    while (low < high) {
      const i64 middle = (low + high) / 2;
      const Wide<T> item = widen(static_cast<const T*>(a.sorted)[middle]);
      if (a.counts_ties ? !comes_before(value, item) : comes_before(item, value)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    a.output[index] = low;
  }
};

}  // namespace oarlock_cuda
