// A merge sort of entries, each an unsigned key and its position. No two are equal, so it is
// stable. Long lines go on to radix.cuh.
#pragma once

#include "threads.cuh"

namespace oarlock_cuda {

template <class Key>
struct alignas(2 * sizeof(Key)) Entry {
  static Entry padding() { return {~Key(0), ~Key(0)}; }
  bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
  Key position, key;
};

// Elements in their order, with NaN as the largest and both zeros alike. A key has as many bits as
// an element.
template <class T>
struct ByValue {
  using Key = If<sizeof(T) == 8, u64, u32>;
  static constexpr Key kTop = Key(1) << (8 * sizeof(T) - 1);
  static constexpr Key kAll = kTop | (kTop - 1);
  static constexpr Key kZero = kIsFloat<T> || kIsSignedInteger<T> ? kTop : 0;

  static Key key(const SortArguments& a, i64 offset) {
    const T element = static_cast<const T*>(a.input)[offset];
    const Wide<T> x = widen(element);
    const Key bits = kIsSame<T, boolean> ? Key(x) : bit_cast<BitsOf<T>>(element);
    Key key = bits ^ kZero;
    if constexpr (kIsFloat<T>) key = x != x ? kAll : x < 0 ? bits ^ kAll : bits | kTop;
    return a.descending ? key ^ kAll : key;
  }

  // The input is read only for a zero or NaN, since those reads are scattered.
  static T element(const SortArguments& a, Key key, i64 offset) {
    if (a.descending) key ^= kAll;
    if (kIsFloat<T> && (key == kZero || key == kAll)) return static_cast<const T*>(a.input)[offset];
    return bit_cast<T>(BitsOf<T>(key ^ (kIsFloat<T> && key < kZero ? kAll : kZero)));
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

// Sorts each segment of a tile with a bitonic network. Once runs are longer than what is kept of
// them, only their starts are merged.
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
      const auto* source = static_cast<const Entry<Key>*>(a.source);
      if (!is_real) {
        tile[slot] = Entry<Key>::padding();
      } else if (source != nullptr) {
        tile[slot] = source[line * a.length.value + position];
      } else {
        tile[slot] = {Key(position), Order::key(a, input_offset(a, line, position))};
      }
    });
    __syncthreads();
    for (int half = 1, width = 1, pairs = kSortTile / 2; half < 1 << a.segment_bits && half < a.run;
         half *= 2) {
      // Only the first `width` of each run of `half` slots take part.
      const int spread = half / width - 1;
      const auto slot = [&](int at) -> Entry<Key>& { return tile[at + (at & -width) * spread]; };
      for (int gap = width; gap > 0; gap /= 2) {
#pragma unroll
        for (int k = 0; k < kSortTile / 2 / kThreads; ++k) {
          const int pair = k * kThreads + threadIdx.x;
          if (pair >= pairs) break;
          const int low = 2 * pair - (pair & (gap - 1));
          const int high = low ^ (gap == width ? 2 * width - 1 : gap);
          const Entry<Key> first = slot(low), second = slot(high);
          if (second < first) slot(low) = second, slot(high) = first;
        }
        __syncthreads();
      }
      if (width < a.kept) {
        width *= 2;
      } else {
        pairs /= 2;
      }
    }
    each_slot(a, [&](int slot, i64 line, i64 position, bool is_real) {
      const int rank = position & (kSortTile - 1);
      const i64 at = line * a.kept_length + (position >> kSortTileBits) * a.kept + rank;
      if (is_real && rank < a.kept) static_cast<Entry<Key>*>(a.target)[at] = tile[slot];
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

// Stores the first sorted positions of each line, or the elements that are there.
template <class T>
struct EmitSorted {
  using Arguments = SortArguments;

  static void run(const Arguments& a) {
    const i64 index = thread_number();
    if (index >= a.lines * a.results.value) return;
    const auto [row, inner] = divide(index, a.inner);
    const auto [outer, rank] = divide(row, a.results);
    const i64 line = outer * a.inner.value + inner;
    const auto entry =
        static_cast<const Entry<typename ByValue<T>::Key>*>(a.source)[line * a.kept_length + rank];
    if (a.gives_positions) {
      static_cast<i64*>(a.target)[index] = entry.position;
    } else {
      const i64 from = (outer * a.length.value + entry.position) * a.inner.value + inner;
      static_cast<T*>(a.target)[index] = ByValue<T>::element(a, entry.key, from);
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
