#include "images/tap_sums.h"

#include <array>
#include <utility>

#include "support/call.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kBlockBytes = 12 << 10;

// Each tile prefetches its share of the next block of `right`.
struct Ahead {
  uintptr_t address;
  int64_t step;
};

template <class T, Panel Kind, int Rows>
void sum_tiles(const TapSums<T>& job, int64_t first, int64_t tiles, Ahead& ahead) {
  constexpr int kVectors = Kind == Panel::Wide ? 2 : 1;
  uintptr_t address = ahead.address;
  const int64_t step = ahead.step;
  for (; tiles > 0; --tiles, first += Rows) {
    Vec<T> sums[Rows][kVectors];
    const T* left[Rows];
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      left[row] = job.left + job.rows[first + row];
      for (Vec<T>& sum : sums[row]) sum = T(0);
    }
    const T* right = job.right;
#pragma GCC unroll 2
    for (const int64_t *tap = job.taps, *end = tap + job.depth; tap != end; ++tap) {
      Vec<T> factors[kVectors];
      for (Vec<T>& factor : factors) {
        factor = load(right);
        right += kLanes<T>;
      }
      if constexpr (Kind == Panel::Wide) {
        prefetch(address);
        address += step;
      }
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        const Vec<T> value =
            Kind == Panel::Paired ? load(left[row] + *tap) : Vec<T>(left[row][*tap]);
#pragma GCC unroll 2
        for (int i = 0; i < kVectors; ++i)
          sums[row][i] = xsimd::fma(value, factors[i], sums[row][i]);
      }
    }
    const bool adds = job.adds;
    T* const base = job.sums;
    const int64_t* const places = job.places + first;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      T* target = base + places[row];
#pragma GCC unroll 2
      for (int i = 0; i < kVectors; ++i, target += kLanes<T>) {
        store(target, adds ? sums[row][i] + load(target) : sums[row][i]);
      }
    }
  }
  ahead.address = address;
}

template <class T, Panel Kind, size_t... Index>
void sum_blocks(TapSums<T> job, std::index_sequence<Index...> /*heights*/) {
  static constexpr std::array kTiles{sum_tiles<T, Kind, Index + 1>...};
  constexpr int64_t kWidth = kLanes<T> * (Kind == Panel::Wide ? 2 : 1);
  constexpr int64_t kRowBytes = kWidth * sizeof(T);
  // Tiles of nearly equal height, since a very short one cannot saturate the FMA units.
  const int64_t tiles = ceil_div(job.row_count, kTiles.size());
  const int64_t low = job.row_count / tiles;
  const int64_t taller = job.row_count % tiles;
  const int64_t step = ceil_div(kRowBytes, tiles);
  int64_t left_over = job.depth;
  int64_t blocks = ceil_div(left_over, kBlockBytes / kRowBytes);
  do {
    job.depth = blocks > 1 ? left_over / blocks : left_over;
    Ahead ahead{bit_cast<uintptr_t>(job.right + job.depth * kWidth), step};
    if (taller > 0) kTiles[low](job, 0, taller, ahead);
    kTiles[low - 1](job, taller * (low + 1), tiles - taller, ahead);
    job.taps += job.depth;
    job.right += job.depth * kWidth;
    job.adds = true;
    left_over -= job.depth;
  } while (--blocks > 0);
}

}  // namespace

template <class T>
void sum_taps(Panel panel, TapSums<T> job) {
  // Each row takes a general register, which sets the limit where vector registers do not.
  constexpr auto kTall = std::make_index_sequence<8>();
  constexpr auto kWide = std::make_index_sequence<kVectorRegisters == 32 ? 8 : 6>();
  if (job.row_count == 0) return;
  switch (panel) {
    case Panel::Narrow: return sum_blocks<T, Panel::Narrow>(job, kTall);
    case Panel::Wide: return sum_blocks<T, Panel::Wide>(job, kWide);
    case Panel::Paired: return sum_blocks<T, Panel::Paired>(job, kTall);
  }
}

template void sum_taps(Panel, TapSums<float>);
template void sum_taps(Panel, TapSums<double>);

}  // namespace oarlock_cpu
