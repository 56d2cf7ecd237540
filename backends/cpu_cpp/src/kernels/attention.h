// Code shared by attention and its gradient.
#pragma once

#include "loops/gemm.h"
#include "loops/tile_copy.h"
#include "support/vector_math.h"

namespace oarlock_cpu {

// The mask's stride along an axis of the scores, which have `rank` axes.
inline int64_t mask_stride(const OarlockTensor* mask, int rank, int axis) {
  const int own = mask != nullptr ? axis - rank + mask->ndim : -1;
  return own >= 0 && mask->shape[own] > 1 ? mask->strides[own] : 0;
}

// A row of the mask, by way of `spare_row` if it is not contiguous. Null if there is no mask.
template <class T>
const T* mask_row(const Matrix<T>& mask, int64_t row, int64_t length, T* spare_row) {
  if (mask.data == nullptr) return nullptr;
  if (mask.column_stride == 1) return mask.at(row, 0);
  copy_tile({spare_row, 0, 1}, {mask.at(row, 0), 0, mask.column_stride}, 1, length, sizeof(T));
  return spare_row;
}

// Scales and masks a row, pads it to whole vectors with minus infinity, and returns its maximum.
template <class T>
[[gnu::flatten]] T prepare_scores(T* scores, const T* mask, int64_t length, T scale) {
  const auto term = [=](auto at) {
    Vec<T> values = load(scores + at.offset) * scale;
    if (mask != nullptr) values += at.read(mask);
    store(scores + at.offset, at.padded(values, -kInfinity<T>));
    return values;
  };
  // A NaN may be missed here, but it then propagates through the sum.
  return fold_vectors<T>(0, length, -kInfinity<T>, term,
                         [](auto a, auto b) { return xsimd::max(a, b); });
}

// Turns a padded row into weights, and returns their sum.
template <class T>
[[gnu::flatten]] T exponentiate(T* scores, int64_t length, T peak) {
  return T(sum_vectors<T>(round_up(length, kLanes<T>), [=](auto at) {
    const Vec<T> weights = exp_of_negative(at.read(scores) - peak);
    at.write(scores, weights);
    return weights;
  }));
}

// Turns a block of scores into weights that add up to `totals`. Each pass covers all the rows, so
// that the processor can overlap short ones.
template <class T>
void weigh(const Product<T>& block, int64_t keys, const Matrix<T>& mask, T scale, T* spare_row,
           T* totals) {
  for (int64_t i = 0; i < block.rows; ++i) {
    const T* const added = mask_row(mask, i, keys, spare_row);
    totals[i] = prepare_scores(block.output + i * block.pitch, added, keys, scale);
  }
  for (int64_t i = 0; i < block.rows; ++i) {
    totals[i] = exponentiate(block.output + i * block.pitch, keys, totals[i]);
  }
}

}  // namespace oarlock_cpu
