// `a @ b + bias` in the shapes that are too thin for tiles. Gemm chooses among them.
#pragma once

#include "loops/gemm.h"

namespace oarlock_cpu {

inline constexpr int64_t kTinyDepth = 8;

template <class T>
void add_row(T* row, const T* addend, int64_t length) {
  for_each_vector<T>(length, [=](auto at) { at.write(row, at.read(row) + at.read(addend)); });
}

// The whole product, if the depth is 0.
template <class T>
void start_with_bias(const Product<T>& part);

// For one contiguous row and one contiguous column.
template <class T>
void multiply_vectors(const Product<T>& part);

// For one row, and a `b` whose rows are contiguous.
template <class T>
void multiply_one_row(const Product<T>& part);

// For a `b` of up to kTinyDepth contiguous rows that each fit one vector.
template <class T>
void multiply_by_tiny(Product<T> part);

// Dot products of many contiguous vectors with a few. `along_rows` says that the many are the rows
// of `a`, and not the columns of `b`. The few are copied to `workspace` unless they are contiguous.
template <class T>
void multiply_by_dots(const Product<T>& part, bool along_rows, T* workspace);

}  // namespace oarlock_cpu
