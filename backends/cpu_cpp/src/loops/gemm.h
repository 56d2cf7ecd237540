// Matrix products of floats and doubles.
#pragma once

#include "support/call.h"

namespace oarlock_cpu {

template <class T>
struct Matrix {
  const T* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix from(int64_t row, int64_t column) const {
    return {at(row, column), row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }

  const T* data;
  int64_t row_stride;
  int64_t column_stride;
};

// `output = a @ b + bias`.
template <class T>
struct Product {
  // The part that gives these rows and columns of the output.
  Product part(int64_t row, int64_t row_count, int64_t column, int64_t column_count) const {
    return {a.from(row, 0),
            b.from(0, column),
            bias != nullptr ? bias + column : nullptr,
            output + row * pitch + column,
            pitch,
            std::min(row_count, rows - row),
            std::min(column_count, columns - column),
            depth};
  }

  Matrix<T> a;
  Matrix<T> b;
  const T* bias;  // A contiguous row, or null.
  T* output;      // Its rows are contiguous, and `pitch` elements apart.
  int64_t pitch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

// Computes products of one shape and layout, each in parts that may run on any thread. An element
// comes out the same however the parts are cut.
template <class T>
class Gemm {
 public:
  // Cuts each product into at least `parts`, if it is large enough.
  Gemm(const Product<T>& example, int64_t parts);

  int64_t part_count() const { return row_parts_ * column_parts_; }
  // Elements of working memory, for each thread.
  int64_t workspace_size() const { return workspace_size_; }
  void multiply_part(const Product<T>& product, int64_t part, T* workspace) const;

 private:
  enum class Method : uint8_t {
    Tiny,           // All of `b` fits in a few vectors.
    DotsOfRows,     // Few columns, and operands that both run along the depth.
    DotsOfColumns,  // The same, with few rows.
    InPlace,        // `b` is small enough to stay in cache as it lies.
    OneRow,         // A sum of the scaled rows of `b`.
    Streamed,       // Few rows, so `b` is read just once and packing it would not pay.
    Packed
  };

  void multiply_in_panels(const Product<T>& part, T* workspace) const;

  Method method_;
  int64_t depth_step_;
  int64_t part_rows_;
  int64_t part_columns_;
  int64_t row_parts_;
  int64_t column_parts_;
  int64_t workspace_size_;
};

}  // namespace oarlock_cpu
