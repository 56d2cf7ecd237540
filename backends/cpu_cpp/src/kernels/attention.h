// Code shared by attention and its gradient.
#pragma once

#include <cmath>
#include <new>
#include <vector>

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
// With care, a hidden score is minus infinity even if it was NaN or infinity.
template <bool TakesCare, class T>
[[gnu::flatten]] T prepare_scores(T* scores, const T* mask, int64_t length, T scale) {
  const auto term = [=](auto at) {
    Vec<T> values = load(scores + at.offset) * scale;
    if (mask != nullptr) {
      const Vec<T> added = at.read(mask);
      values += added;
      if constexpr (TakesCare) values = xsimd::select(added == -kInfinity<T>, added, values);
    }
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
template <bool TakesCare, class T>
void weigh(const Product<T>& block, int64_t keys, const Matrix<T>& mask, T scale, T* spare_row,
           T* totals) {
  for (int64_t i = 0; i < block.rows; ++i) {
    const T* const added = mask_row(mask, i, keys, spare_row);
    totals[i] = prepare_scores<TakesCare>(block.output + i * block.pitch, added, keys, scale);
  }
  for (int64_t i = 0; i < block.rows; ++i) {
    totals[i] = exponentiate(block.output + i * block.pitch, keys, totals[i]);
  }
}

// A hidden position has a weight of 0, but 0 times NaN or infinity is NaN. So a block whose results
// are not all finite is computed again, with what follows.

template <class T>
bool is_hidden(const Matrix<T>& mask, int64_t query, int64_t key) {
  return mask.data != nullptr && *mask.at(query, key) == -kInfinity<T>;
}

template <class T>
bool are_finite(const T* values, int64_t count) {
  const auto term = [=](auto at) { return at.read(values) * T(0); };
  return fold_vectors<T>(0, count, 0, term, [](auto a, auto b) { return a + b; }) == 0;
}

// Computes a product in which an element of `b` that is not finite counts only where
// `is_shown(row of a, row of b)`. Throws std::bad_alloc.
template <class T, class IsShown>
void multiply_shown(Product<T> product, IsShown is_shown) {
  const Matrix<T> given = product.b;
  const int64_t columns = product.columns;
  std::vector<T> finite(product.depth * columns);
  std::vector<int64_t> special_rows;
  for (int64_t k = 0; k < product.depth; ++k) {
    bool is_special = false;
    for (int64_t j = 0; j < columns; ++j) {
      const T value = *given.at(k, j);
      finite[k * columns + j] = std::isfinite(value) ? value : 0;
      is_special |= !std::isfinite(value);
    }
    if (is_special) special_rows.push_back(k);
  }
  product.b = {finite.data(), columns, 1};
  // The same method rounds in the same way, so what is hidden does not even change a last digit.
  const bool is_packed = product.packed_b != nullptr;
  std::vector<T> packed(is_packed ? packed_size(product) : 0);
  if (is_packed) {
    pack_b(packed.data(), product.b, product.depth, columns);
    product.packed_b = packed.data();
  }
  const Gemm<T> gemm(product, 1, is_packed);
  std::vector<T> workspace(gemm.workspace_size());
  gemm.multiply(product, workspace.data());
  for (const int64_t k : special_rows) {
    for (int64_t i = 0; i < product.rows; ++i) {
      if (!is_shown(i, k)) continue;
      for (int64_t j = 0; j < columns; ++j) {
        const T value = *given.at(k, j);
        if (std::isfinite(value)) continue;
        product.output[i * product.pitch + j] += *product.a.at(i, k) * value;
      }
    }
  }
}

// Fails the call if `body` runs out of memory.
template <class Body>
[[gnu::noinline]] void allocating(const OarlockCall* call, Body body) {
  try {
    body();
  } catch (const std::bad_alloc&) {
    call->host->fail(call, OARLOCK_MEMORY_ERROR, "cannot allocate the kernel's working memory");
  }
}

}  // namespace oarlock_cpu
