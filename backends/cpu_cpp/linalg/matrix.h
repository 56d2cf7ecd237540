// Matrices in the layout that LAPACK takes.
#pragma once

#include <algorithm>
#include <complex>
#include <cstdint>
#include <type_traits>
#include <vector>

namespace oarlock_cpu {

template <class T>
using RealOf = decltype(std::abs(T()));
template <class T>
using ComplexOf = std::complex<RealOf<T>>;
template <class T>
inline constexpr bool kHasParts = !std::is_same_v<T, RealOf<T>>;

enum class Part : uint8_t { Whole, Lower, Upper };

inline bool holds(Part part, int64_t row, int64_t column) {
  return part == Part::Whole || (part == Part::Lower ? column <= row : column >= row);
}

// Up to this many rows and columns, a matrix is small.
inline constexpr int kSmallSide = 12;

// Zero at first. Up to `Few` items need no allocation.
template <class T, size_t Few>
class Items {
 public:
  explicit Items(size_t count) : many_(count > Few ? count : 0) {
    if (count <= Few) std::fill_n(few_, count, T());
  }
  T* data() { return many_.empty() ? few_ : many_.data(); }

 private:
  std::vector<T> many_;
  T few_[Few];
};

using Pivots = Items<int, kSmallSide>;

// Column-major, and zero at first.
template <class T>
class Matrix {
 public:
  Matrix(int rows, int columns) : rows(rows), columns(columns), items_(size_t(rows) * columns) {}

  T* data() { return items_.data(); }
  int stride() const { return std::max(rows, 1); }
  T& at(int64_t row, int64_t column) { return data()[column * rows + row]; }

  // Fills a part of the first `width` columns from row-major memory.
  void read(const T* source, int width, Part part = Part::Whole) {
    in_tiles(rows, width, [=, items = data(), pitch = rows](int64_t row, int64_t column) {
      if (holds(part, row, column)) items[column * pitch + row] = source[row * width + column];
    });
  }

  // Writes the leading block in row-major order, with zeros outside the part.
  void write(T* target, int height, int width, Part part = Part::Whole) {
    in_tiles(height, width, [=, items = data(), pitch = rows](int64_t row, int64_t column) {
      target[row * width + column] = holds(part, row, column) ? items[column * pitch + row] : T();
    });
  }
  void write(T* target) { write(target, rows, columns); }

  const int rows;
  const int columns;

 private:
  template <class Visit>
  static void in_tiles(int64_t height, int64_t width, Visit visit) {
    constexpr int64_t kTile = 16;
    for (int64_t top = 0; top < height; top += kTile) {
      const int64_t bottom = std::min(top + kTile, height);
      for (int64_t column = 0; column < width; ++column) {
        for (int64_t row = top; row < bottom; ++row) visit(row, column);
      }
    }
  }

  Items<T, kHasParts<T> ? 1 : kSmallSide * kSmallSide> items_;
};

}  // namespace oarlock_cpu
