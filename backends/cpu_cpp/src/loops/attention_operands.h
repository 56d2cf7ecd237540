// Reading attention's operands, which have any strides and may be in half precision.
#pragma once

#include <algorithm>
#include <cstdint>

#include "loops/tile_copy.h"

namespace oarlock_cpu {

// Whether elements are of the type that is computed in, float16 or bfloat16.
enum class HalfKind : uint8_t { None, Float, Brain };

// An operand from some element on, as (head, row, column). It holds the type that is computed in,
// or else half precision.
struct HeadMatrices {
  HeadMatrices from(int64_t head, int64_t row, int64_t column = 0) const {
    return moved(head * head_stride + row * row_stride + column * column_stride);
  }
  HeadMatrices moved(int64_t elements) const {
    HeadMatrices result = *this;
    result.data += elements * itemsize;
    return result;
  }

  char* data = nullptr;  // Null for an omitted operand, whose strides are 0.
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int itemsize = 0;
  HalfKind half = HalfKind::None;
};

struct KeySpan {
  bool is_empty() const { return begin >= end; }
  KeySpan within(KeySpan other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  KeySpan joined(KeySpan other) const {
    if (is_empty() || other.is_empty()) return is_empty() ? other : *this;
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }

  int64_t begin;
  int64_t end;
};

// Copies the first matrix of an operand, and widens it if need be.
template <class T>
void read_matrix(Tile target, const HeadMatrices& source, int64_t rows, int64_t columns);

void prefetch_rows(const HeadMatrices& x, KeySpan rows, int64_t columns);

// Trims a span of keys to about those that the first row of the mask shows.
template <class T>
KeySpan shown_within(const HeadMatrices& mask, KeySpan span);

}  // namespace oarlock_cpu
