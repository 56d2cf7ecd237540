// Apart from their caller, whose instruction scheduling would make them spill registers.
#include "loops/attention_products.h"

#include <algorithm>
#include <array>

#include "support/half_vectors.h"
#include "support/lane_sums.h"

namespace oarlock_cpu {
namespace {

template <class T, int Vectors>
void multiply_tiles(const T* a, int64_t a_pitch, int64_t a_step, const T* b, T* c, int64_t pitch,
                    int64_t height, int64_t depth, const T* decays) {
  for (; height > 0; height -= kTileHeight, a += kTileHeight * a_pitch) {
    Vec<T> sums[kTileHeight][Vectors];
#pragma GCC unroll 24
    for (int i = 0; i < kTileHeight * Vectors; ++i) sums[i / Vectors][i % Vectors] = T(0);
    const T* column = a;
    const T* across = b;
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k, column += a_step, across += pitch) {
      Vec<T> lanes[Vectors];
#pragma GCC unroll 3
      for (int v = 0; v < Vectors; ++v) lanes[v] = in_register(load(across + v * kLanes<T>));
#pragma GCC unroll 8
      for (int i = 0; i < kTileHeight; ++i) {
        const Vec<T> factor(column[i * a_pitch]);
#pragma GCC unroll 3
        for (int v = 0; v < Vectors; ++v) sums[i][v] = xsimd::fma(factor, lanes[v], sums[i][v]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kTileHeight; ++i, c += pitch) {
#pragma GCC unroll 3
      for (int v = 0; v < Vectors; ++v) {
        const int64_t at = v * kLanes<T>;
        store(c + at,
              decays ? xsimd::fma(load(c + at), load(decays + at), sums[i][v]) : sums[i][v]);
      }
    }
  }
}

constexpr int kRowsAtOnce = 3;

template <class Element>
void prefetch_row(const Element* row, int64_t length) {
  for (size_t at = 0; at < length * sizeof(Element); at += kLineBytes) {
    prefetch(reinterpret_cast<uintptr_t>(row) + at);
  }
}

template <class T, class Element, int Rows>
void score_tiles(T* scores, int64_t pitch, const T* queries, StoredRows keys) {
  constexpr int kKeys = std::min<int>(4, kLanes<T>);
  for (int64_t first = 0; first < keys.count; first += kKeys) {
    const Element* rows[kKeys];
    std::array<Vec<T>, kKeys> sums[Rows];
#pragma GCC unroll 4
    for (int i = 0; i < kKeys; ++i) {
      rows[i] =
          static_cast<const Element*>(keys.data) + std::min(first + i, keys.count - 1) * keys.pitch;
      if (keys.ahead > 0) prefetch_row(rows[i] + keys.ahead * keys.pitch, keys.width);
      for (int row = 0; row < Rows; ++row) sums[row][i] = T(0);
    }
    for (int64_t at = 0; at < keys.width; at += kLanes<T>) {
      Vec<T> factors[Rows];
      for (int row = 0; row < Rows; ++row)
        factors[row] = in_register(load(queries + row * keys.width + at));
#pragma GCC unroll 4
      for (int i = 0; i < kKeys; ++i) {
        const Vec<T> key = in_register(read_widened(WholeVector<T>{at}, rows[i]));
        for (int row = 0; row < Rows; ++row)
          sums[row][i] = xsimd::fma(factors[row], key, sums[row][i]);
      }
    }
#pragma GCC unroll 3
    for (int row = 0; row < Rows; ++row) {
      const Vec<T> totals = lane_sums<T, kKeys>(sums[row]);
      std::memcpy(scores + row * pitch + first, &totals, kKeys * sizeof(T));
    }
  }
}

// From feature `done` on, for as many as fill groups of `Vectors`. Returns where it stopped.
template <class T, class Element, int Rows, int Vectors>
int64_t mix_tiles(T* sums, const T* decays, const T* weights, int64_t pitch, StoredRows values,
                  int64_t done) {
  for (; done + Vectors * kLanes<T> <= values.width; done += Vectors * kLanes<T>) {
    Vec<T> added[Rows * Vectors];
#pragma GCC unroll 12
    for (Vec<T>& sum : added) sum = T(0);
    const Element* from = static_cast<const Element*>(values.data) + done;
    for (int64_t key = 0; key < values.count; ++key, from += values.pitch) {
      prefetch_row(from + values.ahead * values.pitch, Vectors * kLanes<T>);
      Vec<T> factors[Rows];
      for (int row = 0; row < Rows; ++row) factors[row] = weights[row * pitch + key];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const Vec<T> value = in_register(read_widened(WholeVector<T>{v * kLanes<T>}, from));
        for (int row = 0; row < Rows; ++row) {
          added[row * Vectors + v] = xsimd::fma(factors[row], value, added[row * Vectors + v]);
        }
      }
    }
#pragma GCC unroll 12
    for (int i = 0; i < Rows * Vectors; ++i) {
      T* const at = sums + i / Vectors * values.width + done + i % Vectors * kLanes<T>;
      store(at, xsimd::fma(load(at), Vec<T>(decays[i / Vectors]), added[i]));
    }
  }
  return done;
}

// Calls `body(element, height, row)` for each few rows, with values that carry the first two types.
template <class T, class Body>
void for_each_few_rows(int64_t rows, HalfKind half, Body body) {
  const auto with_element = [&](auto element) {
    for (int64_t row = 0; row < rows; row += kRowsAtOnce) {
      if (rows - row == 1) body(element, std::integral_constant<int, 1>(), row);
      if (rows - row == 2) body(element, std::integral_constant<int, 2>(), row);
      if (rows - row >= kRowsAtOnce) body(element, std::integral_constant<int, kRowsAtOnce>(), row);
    }
  };
  if constexpr (std::is_same_v<T, float>) {
    if (half == HalfKind::Float) return with_element(Float16());
    if (half == HalfKind::Brain) return with_element(BFloat16());
  }
  with_element(T());
}

}  // namespace

template <class T>
void AttentionProducts<T>::multiply(int64_t vectors, const T* a, int64_t a_pitch, int64_t a_step,
                                    const T* b, T* c, int64_t pitch, int64_t height, int64_t depth,
                                    const T* decays) {
  static constexpr std::array kLoops{multiply_tiles<T, 1>, multiply_tiles<T, 2>,
                                     multiply_tiles<T, 3>};
  kLoops[vectors - 1](a, a_pitch, a_step, b, c, pitch, height, depth, decays);
}

template <class T>
void AttentionProducts<T>::score_rows(T* scores, int64_t pitch, const T* queries, int64_t rows,
                                      StoredRows keys) {
  for_each_few_rows<T>(rows, keys.half, [&](auto element, auto height, int64_t row) {
    score_tiles<T, decltype(element), height>(scores + row * pitch, pitch,
                                              queries + row * keys.width, keys);
  });
}

template <class T>
void AttentionProducts<T>::mix_rows(T* sums, const T* decays, const T* weights, int64_t pitch,
                                    int64_t rows, StoredRows values) {
  for_each_few_rows<T>(rows, values.half, [&](auto element, auto height, int64_t row) {
    int64_t done = 0;
    for (const auto mix :
         {mix_tiles<T, decltype(element), height, 4>, mix_tiles<T, decltype(element), height, 1>}) {
      done =
          mix(sums + row * values.width, decays + row, weights + row * pitch, pitch, values, done);
    }
  });
}

template struct AttentionProducts<float>;
template struct AttentionProducts<double>;

}  // namespace oarlock_cpu
