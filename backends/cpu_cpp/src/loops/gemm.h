// Matrix products of floats and doubles.
#pragma once

#include "loops/elementwise.h"
#include "loops/tile_copy.h"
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

template <class T>
Tile tile_of(Matrix<T> matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride};
}

// The last two axes. The stride along an axis of length 1 is arbitrary, so it is made the most
// useful one.
template <class T>
Matrix<T> matrix_of(const OarlockTensor& x) {
  const auto stride = [&](int axis) { return x.shape[axis] == 1 ? 1 : x.strides[axis]; };
  return {data_of<T>(&x), stride(x.ndim - 2), stride(x.ndim - 1)};
}

// float16 or bfloat16, which products of floats widen as they read it.
struct HalfMatrix {
  HalfMatrix from(int64_t row, int64_t column) const { return {bits.from(row, column), is_bfloat}; }

  // Calls `visit` with a Matrix of the elements' own type.
  template <class Visit>
  void visit(Visit visit) const {
    is_bfloat ? visit(as<BFloat16>()) : visit(as<Float16>());
  }
  template <class Element>
  Matrix<Element> as() const {
    return {reinterpret_cast<const Element*>(bits.data), bits.row_stride, bits.column_stride};
  }

  Matrix<uint16_t> bits;
  bool is_bfloat;
};

// `output = activation(a @ b + bias) + residual`.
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
            depth,
            activation,
            residual != nullptr ? residual + row * pitch + column : nullptr,
            packed_b != nullptr ? packed_b + column * depth : nullptr,
            half_b.from(0, column)};
  }

  bool has_half_b() const { return half_b.bits.data != nullptr; }

  // Calls `visit` with `b`, or with what stands for it.
  template <class Visit>
  void visit_b(Visit visit) const {
    if constexpr (std::is_same_v<T, float>) {
      if (has_half_b()) return half_b.visit(visit);
    }
    visit(b);
  }

  // Applies the activation and the residual to an output that holds `a @ b + bias`.
  void finish() const;

  Matrix<T> a;
  Matrix<T> b;
  const T* bias;  // A contiguous row, or null.
  T* output;      // Its rows are contiguous, and `pitch` elements apart.
  int64_t pitch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Loop activation = nullptr;
  const T* residual = nullptr;  // Laid out as the output.
  const T* packed_b = nullptr;  // From `pack_b`. If given, it is read in place of `b`.
  HalfMatrix half_b = {};       // Likewise, if it has data. Then `b` is all zeros.
};

// A panel is this many columns of `b`, packed row after row.
template <class T>
inline constexpr int64_t kPanel = 2 * kLanes<T>;

// Writes the panels of `b`, one after another, and pads the last with zeros.
template <class T>
void pack_b(T* packed, Matrix<T> b, int64_t depth, int64_t columns);

template <class T>
int64_t packed_size(const Product<T>& product) {
  return product.depth * round_up(product.columns, kPanel<T>);
}

// In the units of kWorkPerTask.
template <class T>
int64_t work_of(const Product<T>& product) {
  constexpr int64_t kMultiplicationsPerWork = 6;
  // With few rows or columns, reading the other operand takes longer than multiplying it.
  const double multiplications =
      double(product.rows + 3) * double(product.columns + 3) * double(product.depth);
  return 256 + int64_t(std::min(multiplications / kMultiplicationsPerWork, 1e15));
}

// Computes products of one shape and layout, in parts that may run on any thread. Results do not
// depend on the partition.
template <class T>
class Gemm {
 public:
  // Cuts each product into at least `parts`, if it is large enough. `is_prepacked` says that
  // each will have its `packed_b`.
  Gemm(const Product<T>& example, int64_t parts, bool is_prepacked = false);

  // Whether prepacking `b` pays for a repeated product, and for a single one.
  static bool is_worth_keeping_b(const Product<T>& product);
  static bool is_worth_packing_b(const Product<T>& product);
  // The number of split-K slices, for threads to divide the depth rather than the output.
  static int64_t slices_for(const Product<T>& product);

  int64_t part_count() const { return row_parts_ * column_parts_; }
  // Elements of working memory, for each thread.
  int64_t workspace_size() const { return workspace_size_; }
  void multiply_part(const Product<T>& product, int64_t part, T* workspace) const;

  // All the parts, on this thread.
  void multiply(const Product<T>& product, T* workspace) const {
    for (int64_t part = 0; part < part_count(); ++part) multiply_part(product, part, workspace);
  }

 private:
  enum class Method : uint8_t {
    Empty,          // The depth is 0.
    Dot,            // Of two contiguous vectors.
    Tiny,           // All of `b` fits in a few vectors.
    DotsOfRows,     // Few columns, and the rows of `a` run along the depth.
    DotsOfColumns,  // Few rows, and the columns of `b` run along the depth.
    OneRow,         // A sum of the scaled rows of `b`.
    // The rest multiply in panels.
    InPlace,   // `b` is small enough to stay in cache unpacked.
    Streamed,  // Few rows, so `b` is read just once and packing it would not pay.
    Packed,    // A block of `b` at a time.
    Prepacked
  };

  static Method choose_method(const Product<T>& example);
  void cut(const Product<T>& example, int64_t parts);
  void multiply_in_panels(const Product<T>& part, T* workspace) const;

  Method method_;
  bool packs_a_ = false;
  int64_t depth_step_;
  int64_t part_rows_;
  int64_t part_columns_;
  int64_t row_parts_;
  int64_t column_parts_;
  int64_t room_for_b_ = 0;  // The workspace holds panels of `b`, and then rows of `a`.
  int64_t workspace_size_ = 0;
};

}  // namespace oarlock_cpu
