// LU and Cholesky factors. Small real matrices are factored here, since a call of LAPACK costs more
// than their arithmetic and takes a lock.
#pragma once

#include <cmath>

#include "lapack.h"

namespace oarlock_cpu {
namespace detail {

template <class T>
bool small_lu(T* a, int* pivots, int n) {
  for (int k = 0; k < n; ++k) {
    T* const column = a + k * n;
    int pivot = k;
    for (int i = k + 1; i < n; ++i)
      pivot = std::abs(column[i]) > std::abs(column[pivot]) ? i : pivot;
    pivots[k] = pivot + 1;
    if (column[pivot] == 0) return false;
    for (int j = 0; j < n; ++j) std::swap(a[j * n + k], a[j * n + pivot]);
    for (int i = k + 1; i < n; ++i) column[i] /= column[k];
    for (int j = k + 1; j < n; ++j) {
      for (int i = k + 1; i < n; ++i) a[j * n + i] -= column[i] * a[j * n + k];
    }
  }
  return true;
}

template <class T>
void small_substitution(const T* __restrict a, const int* pivots, T* __restrict b, int n) {
  for (int k = 0; k < n; ++k) std::swap(b[k], b[pivots[k] - 1]);
  for (int k = 0; k < n; ++k) {
    for (int i = k + 1; i < n; ++i) b[i] -= a[k * n + i] * b[k];
  }
  for (int k = n - 1; k >= 0; --k) {
    b[k] /= a[k * n + k];
    for (int i = 0; i < k; ++i) b[i] -= a[k * n + i] * b[k];
  }
}

// Element (i, j) of the lower triangle is at `i * down + j * across`.
template <class T>
bool small_cholesky(T* a, int down, int across, int n) {
  for (int j = 0; j < n; ++j) {
    for (int i = j; i < n; ++i) {
      T rest = a[i * down + j * across];
      for (int k = 0; k < j; ++k) rest -= a[i * down + k * across] * a[j * down + k * across];
      if (i == j && !(rest > 0)) return false;
      a[i * down + j * across] = i == j ? std::sqrt(rest) : rest / a[j * (down + across)];
    }
  }
  return true;
}

}  // namespace detail

// Overwrites a square matrix with its factors. The pivots count from 1. False if it is singular.
template <class T>
bool factor_lu(Matrix<T>& a, int* pivots) {
  if constexpr (!kHasParts<T>) {
    if (a.rows <= kSmallSide) return detail::small_lu(a.data(), pivots, a.rows);
  }
  return lapack::call<T, lapack::kGetrf>(a.rows, a.rows, a.data(), a.stride(), pivots) == 0;
}

// Overwrites `b` with the solution, given what `factor_lu` left.
template <class T>
void substitute(Matrix<T>& a, int* pivots, Matrix<T>& b) {
  if constexpr (!kHasParts<T>) {
    if (a.rows <= kSmallSide && b.columns <= 2 * kSmallSide) {
      for (int j = 0; j < b.columns; ++j)
        detail::small_substitution(a.data(), pivots, b.data() + j * a.rows, a.rows);
      return;
    }
  }
  lapack::call<T, lapack::kGetrs>('N', a.rows, b.columns, a.data(), a.stride(), pivots, b.data(),
                                  b.stride());
}

// Overwrites that triangle with its factor. False if the matrix is not positive definite.
template <class T>
bool factor_cholesky(Matrix<T>& a, Part part) {
  const bool is_upper = part == Part::Upper;
  if constexpr (!kHasParts<T>) {
    if (a.rows <= kSmallSide) {
      return detail::small_cholesky(a.data(), is_upper ? a.rows : 1, is_upper ? 1 : a.rows, a.rows);
    }
  }
  return lapack::call<T, lapack::kPotrf>(is_upper ? 'U' : 'L', a.rows, a.data(), a.stride()) == 0;
}

}  // namespace oarlock_cpu
