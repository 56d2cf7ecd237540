// The inner loops of attention's two products.
#pragma once

#include "loops/attention_operands.h"
#include "support/simd.h"

namespace oarlock_cpu {

// A register tile has this many keys or features, by up to this many vectors of queries.
inline constexpr int kTileHeight = kVectorRegisters / 4;
inline constexpr int64_t kTileVectors = 3;

// Keys or values where they lie. Their width is whole vectors.
struct StoredRows {
  const void* data;
  HalfKind half;
  int64_t pitch;
  int64_t count;
  int64_t width;
  int64_t ahead;  // How many rows further on to prefetch.
};

template <class T>
struct AttentionProducts {
  // `c = a @ b`, or with `decays`, `c = c * decays + a @ b`. A row of `b` or `c` is so many
  // vectors. `height` is rounded up to whole tiles.
  static void multiply(int64_t vectors, const T* a, int64_t a_pitch, int64_t a_step, const T* b,
                       T* c, int64_t pitch, int64_t height, int64_t depth, const T* decays);

  // These two are for a few queries. `pitch` is that of the scores, and the other rows are packed.

  // `scores = queries @ keys.T`, and the last score again up to a multiple of four.
  static void score_rows(T* scores, int64_t pitch, const T* queries, int64_t rows, StoredRows keys);
  // `sums = sums * decays + weights @ values`.
  static void mix_rows(T* sums, const T* decays, const T* weights, int64_t pitch, int64_t rows,
                       StoredRows values);
};

}  // namespace oarlock_cpu
