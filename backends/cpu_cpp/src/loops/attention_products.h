// The inner loops of attention's two products.
#pragma once

#include "support/simd.h"

namespace oarlock_cpu {

// A register tile has this many keys or features, by up to this many vectors of queries.
inline constexpr int kTileHeight = kVectorRegisters / 4;
inline constexpr int64_t kTileVectors = 3;

template <class T>
struct AttentionProducts {
  // `c = a @ b`, or with `decays`, `c = c * decays + a @ b`. A row of `b` or `c` is so many
  // vectors. `height` is rounded up to whole tiles.
  static void multiply(int64_t vectors, const T* a, int64_t a_pitch, int64_t a_step, const T* b,
                       T* c, int64_t pitch, int64_t height, int64_t depth, const T* decays);

  // These two are for one query. Their widths are whole vectors.

  // `scores = keys @ query`, and the last score again to the end of its vector.
  static void score_row(T* scores, const T* query, const T* keys, int64_t pitch, int64_t count,
                        int64_t width);
  // `sums = sums * decay + weights @ values`.
  static void mix_row(T* sums, T decay, const T* weights, const T* values, int64_t pitch,
                      int64_t count, int64_t features);
};

}  // namespace oarlock_cpu
