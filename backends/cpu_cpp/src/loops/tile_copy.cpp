#include "loops/tile_copy.h"

#include <algorithm>
#include <utility>

#include "support/copy_bytes.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

// Moves an element of any dtype, whatever its alignment.
template <class Word, int Count = 1>
struct [[gnu::packed]] Item {
  Word words[Count];
};

// xsimd transposes vectors of up to 32 bytes in registers.
template <class T>
using Square = xsimd::make_sized_batch_t<T, std::min<size_t>(kLanes<T>, 32 / sizeof(T))>;

template <class T>
[[gnu::always_inline]] inline void load_transposed(Square<T>* square, const T* source,
                                                   int64_t pitch) {
  constexpr int64_t kSide = Square<T>::size;
#if defined(__AVX2__)
  if constexpr (sizeof(T) == 4) {
    // Loading the halves apart saves the slow shuffles that cross between them.
    for (int half = 0; half < 8; half += 4) {
      __m256 rows[4];
      for (int i = 0; i < 4; ++i) {
        rows[i] = _mm256_loadu2_m128(source + (i + 4) * pitch + half, source + i * pitch + half);
      }
      const __m256 pairs[4] = {
          _mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3]),
          _mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
      for (int i = 0; i < 4; i += 2) {
        square[half + i] = _mm256_shuffle_ps(pairs[i], pairs[i + 1], 0x44);
        square[half + i + 1] = _mm256_shuffle_ps(pairs[i], pairs[i + 1], 0xee);
      }
    }
    return;
  }
#endif
  for (int64_t i = 0; i < kSide; ++i) square[i] = Square<T>::load_unaligned(source + i * pitch);
  xsimd::transpose(square, square + kSide);
}

// For a source whose columns are contiguous and a target whose rows are. The last squares overlap
// their neighbours, so there must be room for one.
template <class T>
void transpose_squares(T* target, int64_t target_pitch, const T* source, int64_t source_pitch,
                       int64_t rows, int64_t columns) {
  constexpr int64_t kSide = Square<T>::size;
  // A band is a cache line of each source column, so no line is fetched twice. But rows whose pitch
  // is a large power of two share sets of the cache, which holds only a few of them.
  const auto is_crowded = [](int64_t pitch) { return pitch * int64_t{sizeof(T)} % 2048 == 0; };
  const int64_t height =
      is_crowded(target_pitch) && !is_crowded(source_pitch) ? kSide : int64_t{64 / sizeof(T)};
  for (int64_t band = 0; band < rows; band += height) {
    for (int64_t left = 0; left < columns; left += kSide) {
      const int64_t column = std::min(left, columns - kSide);
      for (int64_t top = band; top < std::min(band + height, rows); top += kSide) {
        const int64_t row = std::min(top, rows - kSide);
        Square<T> square[kSide];
        load_transposed(square, source + column * source_pitch + row, source_pitch);
        for (int64_t i = 0; i < kSide; ++i) {
          square[i].store_unaligned(target + (row + i) * target_pitch + column);
        }
      }
    }
  }
}

template <class T>
void copy_rows(Tile target, Tile source, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    T* __restrict to = static_cast<T*>(const_cast<void*>(target.data)) + row * target.row_stride;
    const T* __restrict from = static_cast<const T*>(source.data) + row * source.row_stride;
    if (target.column_stride == 1 && source.column_stride == 1) {
      copy_bytes(to, from, columns * sizeof(T));
    } else if (target.column_stride == 1 && source.column_stride == 0) {
      const T value = *from;
      for (int64_t i = 0; i < columns; ++i) to[i] = value;
    } else if (target.column_stride == 1 && source.column_stride == -1) {
      for (int64_t i = 0; i < columns; ++i) to[i] = from[-i];
    } else if (target.column_stride == 1 && source.column_stride == 2) {
      for (int64_t i = 0; i < columns; ++i) to[i] = from[2 * i];
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; ++i)
        to[i * target.column_stride] = from[i * source.column_stride];
    }
  }
}

template <class T>
void copy_long_way(Tile target, Tile source, int64_t rows, int64_t columns) {
  if (columns < 8 && rows > columns) {
    copy_rows<T>(transposed(target), transposed(source), columns, rows);
  } else {
    copy_rows<T>(target, source, rows, columns);
  }
}

// `Lane` is the float type of the same size as T.
template <class T, class Lane>
void copy_or_transpose(Tile target, Tile source, int64_t rows, int64_t columns) {
  if (target.column_stride != 1 || source.row_stride != 1 || source.column_stride == 0 ||
      source.column_stride == 1 || std::min(rows, columns) < int64_t{Square<Lane>::size}) {
    return copy_long_way<T>(target, source, rows, columns);
  }
  transpose_squares(static_cast<Lane*>(const_cast<void*>(target.data)), target.row_stride,
                    static_cast<const Lane*>(source.data), source.column_stride, rows, columns);
}

}  // namespace

void copy_tile(Tile target, Tile source, int64_t rows, int64_t columns, int itemsize) {
  switch (itemsize) {
    case 1: return copy_long_way<uint8_t>(target, source, rows, columns);
    case 2: return copy_long_way<uint16_t>(target, source, rows, columns);
    case 4: return copy_or_transpose<uint32_t, float>(target, source, rows, columns);
    case 8: return copy_or_transpose<Item<uint64_t>, double>(target, source, rows, columns);
    default: return copy_long_way<Item<uint64_t, 2>>(target, source, rows, columns);
  }
}

}  // namespace oarlock_cpu
