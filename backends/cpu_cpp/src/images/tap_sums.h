// The microkernel of every convolution: an indirect GEMM, which reads its left operand in place
// through two tables of offsets, with no im2col copy.
#pragma once

#include <cstdint>

namespace oarlock_cpu {

// What a row of the right side holds, and how the left side meets it.
enum class Panel : uint8_t {
  Narrow,  // One vector, times a number.
  Wide,    // Two vectors, times a number.
  Paired   // One vector, times a vector, lane by lane.
};

// For each row `r`: `sums[places[r]] (+)= sum over k of left[rows[r] + taps[k]] * right[k]`.
template <class T>
struct TapSums {
  const T* left;
  const int64_t* rows;
  int64_t row_count;
  const int64_t* taps;
  int64_t depth;
  const T* right;  // What follows its last row is prefetched.
  T* sums;
  const int64_t* places;
  bool adds;
};

// Works through a long depth in blocks, which keeps `right` in the cache and the sums accurate.
template <class T>
void sum_taps(Panel panel, TapSums<T> job);

}  // namespace oarlock_cpu
