// Transposes between the planes of an image and vectors that have a lane for each plane. With
// those, no loop cares how short a row is, or how far apart its windows are.
#pragma once

#include "support/simd.h"

namespace oarlock_cpu {

#if defined(__AVX512F__)
template <size_t First>
struct ZipPattern {
  static constexpr size_t get(size_t lane, size_t lanes) {
    return First + lane / 2 + lane % 2 * lanes;
  }
};

// Takes lanes from `a` and `b` in turn, from lane `First` on. xsimd's own zip is six instructions.
template <size_t First, class T>
inline Vec<T> zip(Vec<T> a, Vec<T> b) {
  using Index = std::make_unsigned_t<BitsOf<T>>;
  const Vec<Index> picks = xsimd::make_batch_constant<Index, ZipPattern<First>>().as_batch();
  if constexpr (sizeof(T) == 4) return _mm512_permutex2var_ps(a, picks, b);
  if constexpr (sizeof(T) == 8) return _mm512_permutex2var_pd(a, picks, b);
}
#endif

template <class T>
[[gnu::always_inline]] inline void transpose_square(Vec<T> (&square)[kLanes<T>]) {
#if defined(__AVX512F__)  // There, xsimd transposes through memory.
  constexpr int64_t kHalf = kLanes<T> / 2;
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes<T>; round *= 2) {
    Vec<T> zipped[kLanes<T>];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kHalf; ++i) {
      zipped[2 * i] = zip<0>(square[i], square[i + kHalf]);
      zipped[2 * i + 1] = zip<kHalf>(square[i], square[i + kHalf]);
    }
    std::copy_n(zipped, kLanes<T>, square);
  }
#else
  xsimd::transpose(square, square + kLanes<T>);
#endif
}

// Up to a vector's worth of runs of memory, `pitch` elements apart.
template <class T>
struct Planes {
  Planes from(int64_t position) const { return {data + position, pitch, count}; }

  T* data;
  int64_t pitch;
  int64_t count;
};

// As for_each_vector, but a tail overlaps the vector before it where there is one.
template <class T, class Body>
[[gnu::always_inline]] inline void cover_with_vectors(int64_t length, Body body) {
  if (length >= kLanes<T>) {
    for (int64_t offset = 0; offset < length; offset += kLanes<T>) {
      body(WholeVector<T>{std::min(offset, length - kLanes<T>)}, kLanes<T>);
    }
  } else if (length > 0) {
    body(PartVector<T>{0, length}, length);
  }
}

// Stores element `i` of every plane as the vector at `place(i)`, for each `i` below `length`.
// Spare lanes repeat the last plane.
template <class T, class Place>
[[gnu::flatten]] void interleave(const Planes<const T> planes, int64_t length, Place place) {
  const T* rows[kLanes<T>];
  for (int64_t lane = 0; lane < kLanes<T>; ++lane) {
    rows[lane] = planes.data + std::min(lane, planes.count - 1) * planes.pitch;
  }
  cover_with_vectors<T>(length, [&](auto at, int64_t count) {
    Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
    for (int64_t lane = 0; lane < kLanes<T>; ++lane) square[lane] = at.read(rows[lane]);
    transpose_square<T>(square);
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes<T>; ++i) {
      if (i < count) store(place(at.offset + i), square[i]);
    }
  });
}

// The reverse: `vector(i)` gives element `i` of every plane. `finish(at, start, values)` may change
// the values that are bound for the plane which begins `start` elements after the first.
template <class T, class Vector, class Finish>
[[gnu::flatten]] void separate(const Planes<T> planes, int64_t length, Vector vector,
                               Finish finish) {
  cover_with_vectors<T>(length, [&](auto at, int64_t count) {
    Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes<T>; ++i) square[i] = vector(at.offset + std::min(i, count - 1));
    transpose_square<T>(square);
    int64_t start = 0;
#pragma GCC unroll 16
    for (int64_t lane = 0; lane < kLanes<T>; ++lane, start += planes.pitch) {
      if (lane < planes.count) at.write(planes.data + start, finish(at, start, square[lane]));
    }
  });
}

// These two are for vectors that lie `step` elements apart.
template <class T>
[[gnu::noinline]] void copy_in(T* vectors, int64_t step, Planes<const T> planes, int64_t length) {
  interleave(planes, length, [=](int64_t i) { return vectors + i * step; });
}

template <class T>
[[gnu::noinline]] void copy_out(Planes<T> planes, int64_t length, const T* vectors, int64_t step) {
  separate(
      planes, length, [=](int64_t i) { return load(vectors + i * step); },
      [](auto /*at*/, int64_t /*start*/, Vec<T> values) { return values; });
}

}  // namespace oarlock_cpu
