#include "loops/attention_operands.h"

#include "support/half_vectors.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kBufferLength = 64;

// For short rows, whose copying would take less than a call for each.
template <class T>
void copy_vectors(T* target, int64_t pitch, Tile source, int64_t rows, int64_t columns) {
  const T* row = static_cast<const T*>(source.data);
  for (; rows > 0; --rows, row += source.row_stride, target += pitch) {
    for (int64_t at = 0; at < columns; at += kLanes<T>)
      store(target + at, in_register(load(row + at)));
  }
}

template <class T>
void widen(T* target, const void* source, HalfKind half, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    if (half == HalfKind::Float) widen_row(target, static_cast<const Float16*>(source), count);
    if (half == HalfKind::Brain) widen_row(target, static_cast<const BFloat16*>(source), count);
  } else {
    std::abort();  // The core refuses half precision beside float64.
  }
}

}  // namespace

template <class T>
void read_matrix(Tile target, const HeadMatrices& source, int64_t rows, int64_t columns) {
  T* const start = static_cast<T*>(const_cast<void*>(target.data));
  const bool has_dense_rows = source.column_stride == 1 && target.column_stride == 1;
  if (source.half == HalfKind::None) {
    const Tile given{source.data, source.row_stride, source.column_stride};
    if (has_dense_rows && columns % kLanes<T> == 0)
      return copy_vectors(start, target.row_stride, given, rows, columns);
    if (target.column_stride == 1) return copy_tile(target, given, rows, columns, sizeof(T));
    return copy_tile(transposed(target), transposed(given), columns, rows, sizeof(T));
  }
  if (has_dense_rows) {
    const int64_t run = source.row_stride == columns && target.row_stride == columns ? rows : 1;
    for (int64_t row = 0; row < rows; row += run) {
      widen(start + row * target.row_stride, source.from(0, row).data, source.half, run * columns);
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kBufferLength) {
      const int64_t count = std::min(kBufferLength, columns - column);
      uint16_t halves[kBufferLength];
      T wide[kBufferLength];
      copy_tile({halves, 0, 1}, {source.from(0, row, column).data, 0, source.column_stride}, 1,
                count, sizeof(uint16_t));
      widen(wide, halves, source.half, count);
      copy_tile({start + row * target.row_stride + column * target.column_stride, 0,
                 target.column_stride},
                {wide, 0, 1}, 1, count, sizeof(T));
    }
  }
}

void prefetch_rows(const HeadMatrices& x, KeySpan rows, int64_t columns) {
  for (int64_t row = rows.begin; x.column_stride == 1 && row < rows.end; ++row) {
    const auto start = reinterpret_cast<uintptr_t>(x.from(0, row).data);
    for (int64_t at = 0; at < columns * x.itemsize; at += kLineBytes) prefetch(start + at);
  }
}

template <class T>
KeySpan shown_within(const HeadMatrices& mask, KeySpan span) {
  constexpr int64_t kStep = 16;
  T buffer[kStep];
  const auto shown_in = [&](KeySpan piece) {
    const int64_t count = piece.end - piece.begin;
    const HeadMatrices source = mask.from(0, 0, piece.begin);
    const T* row = reinterpret_cast<const T*>(source.data);
    if (mask.half != HalfKind::None || mask.column_stride != 1) {
      read_matrix<T>({row = buffer, 0, 1}, source, 1, count);
    }
    if (row[0] != -kInfinity<T> && row[count - 1] != -kInfinity<T>) return piece;
    int shown = 0;
    for (int64_t i = 0; i < count; ++i) shown += row[i] != -kInfinity<T>;
    return shown > 0 ? piece : KeySpan{0, 0};
  };
  while (!span.is_empty() && shown_in(span.within({span.end - kStep, span.end})).is_empty()) {
    span.end -= kStep;
  }
  while (!span.is_empty() && shown_in(span.within({span.begin, span.begin + kStep})).is_empty()) {
    span.begin += kStep;
  }
  return span;
}

template void read_matrix<float>(Tile, const HeadMatrices&, int64_t, int64_t);
template void read_matrix<double>(Tile, const HeadMatrices&, int64_t, int64_t);
template KeySpan shown_within<float>(const HeadMatrices&, KeySpan);
template KeySpan shown_within<double>(const HeadMatrices&, KeySpan);

}  // namespace oarlock_cpu
