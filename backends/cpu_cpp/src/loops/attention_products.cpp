// Apart from their caller, whose instruction scheduling would make them spill registers.
#include "loops/attention_products.h"

#include <algorithm>
#include <array>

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

// Returns how many features fill whole groups of `Vectors`, and so are done.
template <class T, int Vectors>
int64_t mix_groups(T* sums, T decay, const T* weights, const T* values, int64_t pitch,
                   int64_t count, int64_t features) {
  int64_t done = 0;
  for (; done + Vectors * kLanes<T> <= features; done += Vectors * kLanes<T>) {
    Vec<T> added[Vectors];
    std::fill_n(added, Vectors, Vec<T>(T(0)));
    for (int64_t key = 0; key < count; ++key) {
      const Vec<T> weight(weights[key]);
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        added[v] = xsimd::fma(weight, load(values + key * pitch + done + v * kLanes<T>), added[v]);
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      T* const at = sums + done + v * kLanes<T>;
      store(at, xsimd::fma(load(at), Vec<T>(decay), added[v]));
    }
  }
  return done;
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
void AttentionProducts<T>::score_row(T* scores, const T* query, const T* keys, int64_t pitch,
                                     int64_t count, int64_t width) {
  for (int64_t first = 0; first < count; first += kLanes<T>) {
    const T* rows[kLanes<T>];
    Vec<T> sums[kLanes<T>];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      rows[i] = keys + std::min(first + i, count - 1) * pitch;
      sums[i] = T(0);
    }
    for (int64_t at = 0; at < width; at += kLanes<T>) {
      const Vec<T> factors = load(query + at);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes<T>; ++i)
        sums[i] = xsimd::fma(factors, load(rows[i] + at), sums[i]);
    }
    store(scores + first, xsimd::haddp(sums));
  }
}

template <class T>
void AttentionProducts<T>::mix_row(T* sums, T decay, const T* weights, const T* values,
                                   int64_t pitch, int64_t count, int64_t features) {
  int64_t done = mix_groups<T, 8>(sums, decay, weights, values, pitch, count, features);
  done +=
      mix_groups<T, 4>(sums + done, decay, weights, values + done, pitch, count, features - done);
  mix_groups<T, 1>(sums + done, decay, weights, values + done, pitch, count, features - done);
}

template struct AttentionProducts<float>;
template struct AttentionProducts<double>;

}  // namespace oarlock_cpu
