// Attention for a block of queries that share their keys. It takes the keys a chunk at a time, with
// an online softmax, so its working memory does not grow with their number.
#pragma once

#include "loops/attention_operands.h"
#include "support/simd.h"

namespace oarlock_cpu {

struct AttentionBlock {
  int64_t rows() const { return heads * queries; }

  HeadMatrices query;
  HeadMatrices key;
  HeadMatrices value;
  HeadMatrices mask;
  HeadMatrices first_key;  // These two hold int64.
  HeadMatrices last_key;
  int64_t heads;
  int64_t queries;
  int64_t keys;
  int64_t width;
  int64_t features;
  double scale;
  double softcap;
  double fill;
};

// For each row of a block, head after head, over some of the keys.
template <class T>
struct Attended {
  T* values;  // Contiguous rows of features. Zeros where the total is 0.
  T* peaks;   // The largest score, or the lowest finite number.
  T* totals;  // The sum of `exp(score - peak)`.
};

template <class T>
struct AttentionLoop {
  static constexpr int64_t kMostRows = 12 * kLanes<T>;
  static constexpr int64_t kRowUnit = kLanes<T>;  // Other counts of rows leave lanes idle.

  // In elements. It is enough for any block with no more rows.
  static int64_t workspace_size(const AttentionBlock& block);
  // Cuts the keys that any row sees into at most `parts`, and attends to one of those. A later
  // part that is left with no keys sets only its totals.
  static void attend(const AttentionBlock& block, int64_t part, int64_t parts, Attended<T> result,
                     T* workspace);
};

}  // namespace oarlock_cpu
