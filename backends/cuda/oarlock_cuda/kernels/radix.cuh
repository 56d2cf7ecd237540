// One pass of a radix sort of entries: count each tile's digits, scan the counts, and scatter.
// Entries with equal digits keep their order.
#pragma once

#include "sort.cuh"

namespace oarlock_cuda {

// A block's tile. Each warp has one stretch of it, and each thread looks after one digit.
template <class Key>
class RankedTile {
 public:
  static_assert(kDigits == kThreads);
  static constexpr int kLength = kRadixTileBytes / sizeof(Entry<Key>);
  static constexpr int kPerThread = kLength / kThreads;
  static constexpr int kWarp = 32;
  static constexpr int kWarps = kThreads / kWarp;

  explicit RankedTile(const RadixArguments& a)
      : a_(a), place_(divide(blockIdx.x, a.tiles)), warp_(threadIdx.x / kWarp) {
    const int lane = threadIdx.x % kWarp;
    const auto* source = static_cast<const Entry<Key>*>(a.source) + line_start() + tile_start();
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      const int slot = (warp_ * kPerThread + k) * kWarp + lane;
      entries[k] = slot < count() ? source[slot] : Entry<Key>::padding();
    }
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) counts(warp)[threadIdx.x] = 0;
    __syncthreads();  // The counts are cleared.
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      const u32 peers = lanes_with(digit(entries[k]));
      const int earlier_peers = __popc(peers & ((1U << lane) - 1));
      u32& seen = counts(warp_)[digit(entries[k])];
      ranks_[k] = seen + earlier_peers;
      __syncwarp();  // All have read their digit's count.
      if (earlier_peers == 0) seen = ranks_[k] + __popc(peers);
      __syncwarp();
    }
    __syncthreads();  // All warps have counted.
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) total += counts(warp)[threadIdx.x];
  }

  // Given the first slot for this thread's digit. The whole block must call it, before `slot`.
  void start_digit_at(u32 slot) const {
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const u32 count = counts(warp)[threadIdx.x];
      counts(warp)[threadIdx.x] = slot;
      slot += count;
    }
    __syncthreads();  // All digits have their slots.
  }

  // Of `entries[k]`, in the tile once it is sorted.
  u32 slot(int k) const { return counts(warp_)[digit(entries[k])] + ranks_[k]; }
  int digit(const Entry<Key>& entry) const { return int(entry.key >> a_.shift) & (kDigits - 1); }
  int count() const { return int(lesser<i64>(a_.length - tile_start(), kLength)); }
  i64 line_start() const { return place_.quotient * a_.length; }
  // Among the counts of this thread's digit in this line.
  u32& own_count() const { return digits_counts()[place_.remainder]; }
  u32& last_count() const { return digits_counts()[a_.tiles.value - 1]; }

  Entry<Key> entries[kPerThread];
  u32 total = 0;  // Of this thread's digit. Padding counts as the last digit.

 private:
  static u32* counts(int warp) {
    __shared__ u32 table[kWarps][kDigits];
    return table[warp];
  }

  static u32 lanes_with(int digit) {
    u32 peers = ~0U;
#pragma unroll
    for (int bit = 0; bit < kDigitBits; ++bit) {
      const bool is_set = digit >> bit & 1;
      peers &= __ballot_sync(~0U, is_set) ^ (is_set ? 0 : ~0U);
    }
    return peers;
  }

  i64 tile_start() const { return place_.remainder * kLength; }
  u32* digits_counts() const {
    return a_.counts + (place_.quotient * kDigits + threadIdx.x) * a_.tiles.value;
  }

  const RadixArguments& a_;
  Division place_;  // The line, and the tile within it.
  int warp_;
  u32 ranks_[kPerThread];  // Among the warp's entries with the same digit.
};

template <class Key>
struct CountDigits {
  using Arguments = RadixArguments;

  static void run(const Arguments& a) {
    const RankedTile<Key> tile(a);
    tile.own_count() = tile.total;
  }
};

// Its counts are running totals, from tile to tile.
template <class Key>
struct ScatterDigits {
  using Arguments = RadixArguments;

  static u32 sum_of_earlier_threads(u32 value) {
    u32 earlier = 0;
#pragma unroll
    for (int bit = 0; bit < kThreadBits; ++bit) {
      const u32 other = exchange(value, bit);
      if (threadIdx.x >> bit & 1) earlier += other;
      value += other;
    }
    return earlier;
  }

  static void run(const Arguments& a) {
    // Through shared memory, so that neighbouring threads store neighbouring entries.
    __shared__ Entry<Key> sorted[RankedTile<Key>::kLength];
    __shared__ u32 shifts[kDigits];  // From a slot to a position in the line.
    const RankedTile<Key> tile(a);
    const u32 in_line = tile.last_count(), in_earlier_tiles = tile.own_count() - tile.total;
    const u32 first_slot = sum_of_earlier_threads(tile.total);
    shifts[threadIdx.x] = sum_of_earlier_threads(in_line) + in_earlier_tiles - first_slot;
    tile.start_digit_at(first_slot);
#pragma unroll
    for (int k = 0; k < RankedTile<Key>::kPerThread; ++k) sorted[tile.slot(k)] = tile.entries[k];
    __syncthreads();  // The tile is sorted.
    auto* target = static_cast<Entry<Key>*>(a.target) + tile.line_start();
#pragma unroll 4
    for (u32 slot = threadIdx.x; slot < tile.count(); slot += kThreads)
      target[shifts[tile.digit(sorted[slot])] + slot] = sorted[slot];
  }
};

}  // namespace oarlock_cuda
