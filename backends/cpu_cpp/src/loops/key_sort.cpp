// An MSD radix sort over the keys' actual range, until a bucket is small enough for a bitonic
// network in vector registers.
#include "loops/key_sort.h"

#include "support/call.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

constexpr int kMostBucketBits = 11;
constexpr int64_t kParallelFrom = 32768;
constexpr int64_t kChunks = 4;

template <class Item>
constexpr bool kIsPlainKey = std::is_integral_v<Item>;

// At most this many go to the network, and small buckets are joined up to the second size.
template <class Item>
constexpr int64_t kLargestLeaf =
    kIsPlainKey<Item> ? 128 * int64_t{sizeof(Vec<int32_t>) / sizeof(Item)} : 32;
template <class Item>
constexpr int64_t kUsualLeaf = kIsPlainKey<Item> ? kLargestLeaf<Item> / 8 : 24;

template <class Item>
auto key_of(Item item) {
  if constexpr (kIsPlainKey<Item>) return item;
  if constexpr (!kIsPlainKey<Item>) return item.key;
}

template <int Mask>
struct UpperLanes {
  static constexpr bool get(size_t lane, size_t /*lanes*/) { return (lane ^ Mask) < lane; }
};

// Orders each pair of lanes `i` and `i ^ Mask`.
template <int Mask, class Key>
Vec<Key> order_lanes(Vec<Key> keys) {
  const Vec<Key> partners = swap_lanes<Mask>(keys);
  return xsimd::select(xsimd::make_batch_bool_constant<Key, UpperLanes<Mask>>(),
                       xsimd::max(keys, partners), xsimd::min(keys, partners));
}

// Sorts each run of `Width` lanes, given that it is bitonic.
template <int Width, class Key>
Vec<Key> merge_lanes(Vec<Key> keys) {
  if constexpr (Width == 1) return keys;
  if constexpr (Width > 1) return merge_lanes<Width / 2>(order_lanes<Width / 2>(keys));
}

template <int Width, class Key>
Vec<Key> sort_lanes(Vec<Key> keys) {
  if constexpr (Width == 1) return keys;
  if constexpr (Width > 1)
    return merge_lanes<Width / 2>(order_lanes<Width - 1>(sort_lanes<Width / 2>(keys)));
}

// Every comparison puts the larger keys later, so vectors past `count` need not exist.
template <class Key>
void sort_vectors(Vec<Key>* vectors, int64_t count) {
  constexpr int kWidth = kLanes<Key>;
  const auto order = [](Vec<Key>& low, Vec<Key>& high, Vec<Key> other) {
    high = xsimd::max(low, other);
    low = xsimd::min(low, other);
  };
  for (int64_t i = 0; i < count; ++i) vectors[i] = sort_lanes<kWidth>(vectors[i]);
  for (int64_t half = 1; half < count; half *= 2) {
    // `(i + 1) | half` steps through the positions in the upper half of each run.
    for (int64_t i = half; i < count; i = (i + 1) | half) {
      order(vectors[i ^ (2 * half - 1)], vectors[i], swap_lanes<kWidth - 1>(vectors[i]));
    }
    for (int64_t gap = half / 2; gap > 0; gap /= 2) {
      for (int64_t i = gap; i < count; i = (i + 1) | gap)
        order(vectors[i - gap], vectors[i], vectors[i]);
    }
    for (int64_t i = 0; i < count; ++i) vectors[i] = merge_lanes<kWidth>(vectors[i]);
  }
}

// `target` may be `source`.
template <class Item>
void sort_leaf(const Item* source, Item* target, int64_t count) {
  if constexpr (kIsPlainKey<Item>) {
    Vec<Item> vectors[kLargestLeaf<Item> / kLanes<Item>];
    const int64_t used = ceil_div(count, kLanes<Item>);
    vectors[used - 1] = std::numeric_limits<Item>::max();
    std::memcpy(static_cast<void*>(vectors), source, count * sizeof(Item));
    sort_vectors(vectors, used);
    std::memcpy(target, vectors, count * sizeof(Item));
  } else {
    for (int64_t i = 0; i < count; ++i) {
      const Item item = source[i];
      int64_t place = i;
      for (; place > 0 && target[place - 1].key > item.key; --place)
        target[place] = target[place - 1];
      target[place] = item;
    }
  }
}

int bit_width(uint64_t value) { return 64 - __builtin_clzll(value); }

// Most often this stops within a few items.
template <class Item>
bool is_in_order(const Item* items, int64_t count) {
  return std::is_sorted(items, items + count, [](Item a, Item b) { return key_of(a) < key_of(b); });
}

// With no ties, whose order a reversal would change.
template <class Item>
bool is_falling(const Item* items, int64_t count) {
  const auto rises = [](Item a, Item b) { return key_of(a) <= key_of(b); };
  return std::adjacent_find(items, items + count, rises) == items + count;
}

// The sorted items end up in `target`, which is either `items` or `spare`.
template <class Item, int64_t Chunks>
[[gnu::noinline]] void distribute(const OarlockCall* call, Item* items, Item* spare, Item* target,
                                  int64_t count, int64_t window);

template <class Item>
void sort_serially(Item* items, Item* spare, Item* target, int64_t count, int64_t window = 0) {
  if (count == 0) return;
  // A bucket of equal keys, packed with their positions, is in order already.
  if (count > kUsualLeaf<Item> && is_in_order(items, count)) {
    if (target != items) std::copy_n(items, count, target);
    return;
  }
  if (count <= kLargestLeaf<Item>) return sort_leaf(items, target, count);
  distribute<Item, 1>(nullptr, items, spare, target, count, window);
}

template <class Item, int64_t Chunks>
void distribute(const OarlockCall* call, Item* items, Item* spare, Item* target, int64_t count,
                int64_t window) {
  using Key = decltype(key_of(*items));
  const auto run = [&](int64_t tasks, auto body) {
    if constexpr (Chunks == 1) body(0, tasks, 0);
    if constexpr (Chunks > 1) parallel_for(call, tasks, 1, body);
  };
  const auto for_each_chunk = [&](auto body) {
    run(Chunks, [&](int64_t begin, int64_t end, int /*worker*/) {
      const auto local = body;  // A local cannot alias the stores, so it stays in registers.
      for (int64_t i = begin; i < end; ++i) {
        local(i, items + count * i / Chunks, items + count * (i + 1) / Chunks);
      }
    });
  };

  Key lows[Chunks];
  Key highs[Chunks];
  for_each_chunk([&](int64_t chunk, const Item* item, const Item* end) {
    Key low = key_of(*item);
    Key high = low;
    for (; item != end; ++item) {
      low = std::min(low, key_of(*item));
      high = std::max(high, key_of(*item));
    }
    lows[chunk] = low;
    highs[chunk] = high;
  });
  const Key low = *std::min_element(lows, lows + Chunks);
  const Key high = *std::max_element(highs, highs + Chunks);
  // Keys within `gap` of zero count as zero here, and are told apart in their bucket.
  const auto gap = Key(window > 0 ? std::max<int64_t>(std::max<Key>(high, ~low) - window, 0) : 0);
  const auto closed_up = [gap](Key key) {
    const Key below = key < gap ? key : gap;
    return std::make_unsigned_t<Key>(key - (below > -gap ? below : -gap));
  };
  const auto lowest = closed_up(low);
  const uint64_t span = closed_up(high) - lowest;
  if (span == 0) {
    if (target != items) std::copy_n(items, count, target);
    return;
  }
  const int bits = std::clamp(bit_width(count * 8 / kUsualLeaf<Item>), 4, kMostBucketBits);
  const int shift = std::max(bit_width(span) - bits, 0);
  const auto buckets = int64_t(span >> shift) + 1;
  // Calls `body(item, bucket)`. Buckets are worked out a block at a time, which vectorises.
  const auto with_buckets = [=](const Item* item, const Item* end, auto body) {
    constexpr int64_t kBlock = 256;
    for (; item < end; item += kBlock) {
      const int64_t length = std::min<int64_t>(kBlock, end - item);
      std::make_unsigned_t<Key> found[kBlock];
      for (int64_t i = 0; i < length; ++i)
        found[i] = (closed_up(key_of(item[i])) - lowest) >> shift;
#pragma GCC unroll 4
      for (int64_t i = 0; i < length; ++i) body(item[i], found[i]);
    }
  };

  // First how many of a chunk's items each bucket gets, then where the next one goes.
  int64_t table[Chunks][1 << kMostBucketBits];
  auto* const cursors = table;
  for_each_chunk([=](int64_t chunk, const Item* item, const Item* end) {
    std::fill_n(cursors[chunk], buckets, 0);
    with_buckets(item, end, [counts = cursors[chunk]](Item, size_t bucket) { ++counts[bucket]; });
  });
  int64_t total = 0;
  for (int64_t bucket = 0; bucket < buckets; ++bucket) {
    for (int64_t chunk = 0; chunk < Chunks; ++chunk) {
      total += std::exchange(cursors[chunk][bucket], total);
    }
  }
  for_each_chunk([=](int64_t chunk, const Item* item, const Item* end) {
    with_buckets(item, end, [spare, next = cursors[chunk]](Item one, size_t bucket) {
      spare[next[bucket]++] = one;
    });
  });

  if (shift == 0 && gap == 0) {  // Each bucket holds one key.
    if (target != spare) std::copy_n(spare, count, target);
    return;
  }
  const int64_t* const ends = cursors[Chunks - 1];
  run(buckets, [&](int64_t bucket, int64_t last, int /*worker*/) {
    while (bucket < last) {
      const int64_t begin = bucket > 0 ? ends[bucket - 1] : 0;
      for (++bucket; bucket < last && ends[bucket] - begin <= kUsualLeaf<Item>;) ++bucket;
      sort_serially(spare + begin, items + begin, target + begin, ends[bucket - 1] - begin);
    }
  });
}

}  // namespace

template <class Item>
void sort_keys(const OarlockCall* call, Item* items, Item* spare, int64_t count, int64_t window) {
  if (count > kLargestLeaf<Item> && is_falling(items, count))
    return std::reverse(items, items + count);
  if (count < kParallelFrom) return sort_serially(items, spare, items, count, window);
  if (is_in_order(items, count)) return;
  distribute<Item, kChunks>(call, items, spare, items, count, window);
}

template void sort_keys(const OarlockCall*, int32_t*, int32_t*, int64_t, int64_t);
template void sort_keys(const OarlockCall*, int64_t*, int64_t*, int64_t, int64_t);
template void sort_keys(const OarlockCall*, KeyAndPosition*, KeyAndPosition*, int64_t, int64_t);

}  // namespace oarlock_cpu
