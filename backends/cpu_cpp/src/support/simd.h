// Vectors of the widest kind that this library is being compiled for.
#pragma once

#include <cstdint>
#include <limits>
#include <xsimd/xsimd.hpp>

#include "support/types.h"
#include "support/xsimd_neon.h"

namespace oarlock_cpu {

template <class T>
using Vec = xsimd::batch<T>;

template <class T>
inline constexpr int64_t kLanes = Vec<T>::size;

inline constexpr int64_t kLineBytes = 64;  // Of a cache.
template <class T>
inline constexpr int64_t kLine = kLineBytes / sizeof(T);

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorRegisters = 16;
#endif

#if defined(__FMA__) || defined(__aarch64__)
inline constexpr bool kHasFusedMultiplyAdd = true;
#else
inline constexpr bool kHasFusedMultiplyAdd = false;  // xsimd::fma then rounds twice.
#endif

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class T>
inline Vec<T> load(const T* source) {
  return Vec<T>::load_unaligned(source);
}

template <class T>
inline void store(T* target, Vec<T> values) {
  values.store_unaligned(target);
}

// Keeps the compiler from loading a vector again for each of its uses.
template <class T>
inline Vec<T> in_register(Vec<T> values) {
#if defined(__x86_64__)
  asm("" : "+v"(values.data));
#endif
  return values;
}

// Prefetches into the L2 cache. The address need not be valid. Unless this is inlined early, GCC
// takes it for a call with no effect.
[[gnu::always_inline]] inline void prefetch(uintptr_t address) {
  __builtin_prefetch(bit_cast<const void*>(address), 0, 2);
}

// True in the first `count` lanes, where `count` is from 0 to kLanes.
template <class T>
inline xsimd::batch_bool<T> first_lanes(int64_t count) {
#if defined(__AVX512F__)
  return typename xsimd::batch_bool<T>::register_type((1U << count) - 1);
#else
  static constexpr T kPositions[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  static_assert(kLanes<T> <= 16);
  return load(kPositions) < Vec<T>(T(count));
#endif
}

// These two touch only the first `count` floats or doubles. The other lanes load as zero.
template <class T>
inline Vec<T> load_first(const T* source, int64_t count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps((1U << count) - 1, source);
  if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd((1U << count) - 1, source);
#elif defined(__AVX2__)
  const __m256i mask = __m256i(first_lanes<T>(count).data);
  if constexpr (sizeof(T) == 4) return _mm256_maskload_ps(source, mask);
  if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(source, mask);
#else
  T lanes[kLanes<T>];
  for (int64_t i = 0; i < kLanes<T>; ++i) lanes[i] = i < count ? source[i] : 0;
  return load(lanes);
#endif
}

template <class T>
inline void store_first(T* target, Vec<T> values, int64_t count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(target, (1U << count) - 1, values);
  if constexpr (sizeof(T) == 8) _mm512_mask_storeu_pd(target, (1U << count) - 1, values);
#else
  T lanes[kLanes<T>];  // AVX2's masked store is slower than this on AMD.
  store(lanes, values);
#pragma GCC unroll 4
  for (int64_t run = kLanes<T>; run > 0; run /= 2) {
    const int64_t done = count & -(2 * run);
    if ((count & run) != 0) std::memcpy(target + done, lanes + done, run * sizeof(T));
  }
#endif
}

// A position in a row of floats, from which a whole vector can be read and written.
template <class T>
struct WholeVector {
  Vec<T> read(const T* row) const { return load(row + offset); }
  void write(T* row, Vec<T> values) const { store(row + offset, values); }
  Vec<T> padded(Vec<T> values, T /*padding*/) const { return values; }
  int64_t offset;
};

// As WholeVector, for the last few elements of a row.
template <class T>
struct PartVector {
  Vec<T> read(const T* row) const { return load_first(row + offset, count); }
  void write(T* row, Vec<T> values) const { store_first(row + offset, values, count); }
  Vec<T> padded(Vec<T> values, T padding) const {
    return xsimd::select(first_lanes<T>(count), values, Vec<T>(padding));
  }
  int64_t offset;
  int64_t count;
};

// Calls `body(at)` along a row, with each WholeVector and then any PartVector. So the tail of a
// loop runs the same code as its body, and gives the same answers.
template <class T, class Body>
[[gnu::always_inline]] inline void for_each_vector(int64_t length, Body body) {
  int64_t offset = 0;
  for (; offset + kLanes<T> <= length; offset += kLanes<T>) body(WholeVector<T>{offset});
  if (offset < length) body(PartVector<T>{offset, length - offset});
}

template <int Mask>
struct XorPattern {
  static constexpr size_t get(size_t lane, size_t /*lanes*/) { return lane ^ Mask; }
};

// Lane `i` of the result is lane `i ^ Mask`. For lanes of four or eight bytes.
template <int Mask, class T, class Arch>
inline xsimd::batch<T, Arch> swap_lanes(xsimd::batch<T, Arch> values) {
  using Index = std::make_unsigned_t<BitsOf<T>>;
  return xsimd::swizzle(values, xsimd::make_batch_constant<Index, XorPattern<Mask>, Arch>());
}

// `combine` must take vectors of any width, since some processors work on the widest in two steps.
template <class T, int Distance = kLanes<T> / 2, class Lanes, class Combine>
inline T fold_lanes(Lanes values, Combine combine) {
  if constexpr (Distance == 0) {
    return values.first();
  } else if constexpr (sizeof(Lanes) == 64) {
    using Half = xsimd::make_sized_batch_t<T, Distance>;
    T lanes[kLanes<T>];
    store(lanes, values);
    return fold_lanes<T, Distance / 2>(
        combine(Half::load_unaligned(lanes), Half::load_unaligned(lanes + Distance)), combine);
  } else {
    return fold_lanes<T, Distance / 2>(combine(values, swap_lanes<Distance>(values)), combine);
  }
}

// Combines `term(at)` over positions `begin` to `end - 1` of a row, in four independent chains.
template <class T, class Term, class Combine>
[[gnu::always_inline]] inline T fold_vectors(int64_t begin, int64_t end, T identity, Term term,
                                             Combine combine) {
  constexpr int64_t kStep = kLanes<T>;
  Vec<T> total(identity);
  int64_t offset = begin;
  if (end - begin >= 4 * kStep) {
    Vec<T> chains[4] = {total, total, total, total};
    for (; offset + 4 * kStep <= end; offset += 4 * kStep) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        chains[i] = combine(chains[i], term(WholeVector<T>{offset + i * kStep}));
      }
    }
    total = combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
  }
  for (; offset + kStep <= end; offset += kStep)
    total = combine(total, term(WholeVector<T>{offset}));
  if (offset < end) {
    const PartVector<T> at{offset, end - offset};
    total = combine(total, at.padded(term(at), identity));
  }
  return fold_lanes<T>(total, combine);
}

// Sums `term(at)` along a row. Blocks are added up in double, so long rows stay accurate.
template <class T, class Term>
[[gnu::always_inline]] inline double sum_vectors(int64_t length, Term term) {
  constexpr int64_t kBlock = 256 * kLanes<T>;
  double total = 0;
  for (int64_t begin = 0; begin < length; begin += kBlock) {
    total += fold_vectors<T>(begin, std::min(begin + kBlock, length), 0, term,
                             [](auto a, auto b) { return a + b; });
  }
  return total;
}

// IEEE 754's maximum and minimum, for scalars and vectors: NaN propagates, and +0 is above -0. So
// the order in which elements are combined cannot change the result.
template <class T, class Arch>
inline xsimd::batch<T, Arch> minimum(xsimd::batch<T, Arch> a, xsimd::batch<T, Arch> b) {
  return xsimd::min(a, b) | xsimd::min(b, a);
}

template <class T, class Arch>
inline xsimd::batch<T, Arch> maximum(xsimd::batch<T, Arch> a, xsimd::batch<T, Arch> b) {
  const auto one = xsimd::max(a, b);
  const auto other = xsimd::max(b, a);
  // The two differ only in the sign of a zero, or where one is NaN.
  return (one | other) ^ ((one ^ other) & xsimd::batch<T, Arch>(T(-0.0)));
}

template <class T>
inline T minimum(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return bit_cast<T>(bit_cast<BitsOf<T>>(a < b ? a : b) | bit_cast<BitsOf<T>>(b < a ? b : a));
  } else {
    return a < b ? a : b;
  }
}

template <class T>
inline T maximum(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return -minimum(-a, -b);
  } else {
    return a < b ? b : a;
  }
}

}  // namespace oarlock_cpu
