// A few rows of `a`, held in the L1 cache, sweep across panels of `b`, held in the L2 cache, while
// a tile of the output stays in registers.
#include "loops/gemm.h"

#include <array>
#include <numeric>
#include <utility>

#include "loops/tile_copy.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

// A tile is two vectors wide, and as tall as the registers allow.
constexpr int64_t kTileRows = kVectorRegisters == 32 ? 12 : 6;
template <class T>
constexpr int64_t kPanel = 2 * kLanes<T>;

template <class T>
constexpr int64_t kMaxDepth = 1536 / sizeof(T);
// The distance between packed rows of `a`. A constant, so that one register addresses them all.
template <class T>
constexpr int64_t kPackedPitch = kMaxDepth<T> + 64 / sizeof(T);
constexpr int64_t kMostPackedRows = 24;
constexpr int64_t kPackedBytes = 256 << 10;
constexpr int64_t kInPlaceBytes = 16 << 10;
constexpr int64_t kFewVectors = 4;
constexpr int64_t kTinyDepth = 8;
constexpr int64_t kStreamedDepth = 16;  // How many rows of `b` are read side by side.

template <class T>
struct Sweep {
  const T* a;  // Packed.
  const T* b;
  int64_t b_pitch;       // From one row of a panel to the next.
  int64_t panel_stride;  // From one panel to the next. The last is padded to full width.
  int64_t depth;
  int64_t columns;
  const T* addend = nullptr;  // The bias with a pitch of 0, the output so far, or null.
  int64_t addend_pitch = 0;
  T* output = nullptr;
  int64_t pitch = 0;
};

template <class T, int Rows>
void sweep_panels(const Sweep<T>& job) {
  constexpr int64_t kWidth = kLanes<T>;
  const T* panel = job.b;
  for (int64_t column = 0; column < job.columns; column += kPanel<T>, panel += job.panel_stride) {
    Vec<T> left[Rows];
    Vec<T> right[Rows];
#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
      left[row] = right[row] = Vec<T>(T(0));
      __builtin_prefetch(job.output + row * job.pitch + column + kPanel<T> - 1, 1);
    }
    const T* b = panel;
    const int64_t b_pitch = job.b_pitch;
#pragma GCC unroll 4
    for (const T *a = job.a, *end = a + job.depth; a != end; ++a, b += b_pitch) {
      const Vec<T> b_left = load(b);
      const Vec<T> b_right = load(b + kWidth);
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        const Vec<T> factor(a[row * kPackedPitch<T>]);
        left[row] = xsimd::fma(factor, b_left, left[row]);
        right[row] = xsimd::fma(factor, b_right, right[row]);
      }
    }

    const int64_t pitch = job.pitch;
    const int64_t addend_pitch = job.addend_pitch;
    T* const output = job.output + column;
    const T* const addend = job.addend != nullptr ? job.addend + column : nullptr;
    const auto finish = [&](auto at, int64_t row, Vec<T> sum) {
      at.write(output + row * pitch,
               addend != nullptr ? sum + at.read(addend + row * addend_pitch) : sum);
    };
    if (job.columns - column >= kPanel<T>) {
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        finish(WholeVector<T>{0}, row, left[row]);
        finish(WholeVector<T>{kWidth}, row, right[row]);
      }
    } else {
      T tile[Rows][kPanel<T>];
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        store(tile[row], left[row]);
        store(tile[row] + kWidth, right[row]);
      }
#pragma GCC unroll 1
      for (int row = 0; row < Rows; ++row) {
        for_each_vector<T>(job.columns - column,
                           [&](auto at) { finish(at, row, load(tile[row] + at.offset)); });
      }
    }
  }
}

template <class T, size_t... Index>
constexpr auto make_sweeps(std::index_sequence<Index...> /*rows*/) {
  return std::array{sweep_panels<T, Index + 1>...};
}

// As sweep_panels, for any number of packed rows.
template <class T>
void sweep_rows(Sweep<T> job, int64_t rows) {
  static constexpr auto kSweeps = make_sweeps<T>(std::make_index_sequence<kTileRows>());
  // Tiles of even height, since a very low one cannot keep the multipliers busy.
  for (int64_t tiles = ceil_div(rows, kTileRows); tiles > 0; --tiles) {
    const int64_t height = tiles == 1 ? rows : ceil_div(rows, tiles);
    kSweeps[height - 1](job);
    rows -= height;
    job.a += height * kPackedPitch<T>;
    job.output += height * job.pitch;
    if (job.addend != nullptr) job.addend += height * job.addend_pitch;
  }
}

template <class T>
Tile tile_of(Matrix<T> matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride};
}

template <class T>
void pack_panels(T* packed, Matrix<T> b, int64_t depth, int64_t columns) {
  constexpr int64_t kWidth = kLanes<T>;
  const int64_t whole = b.column_stride == 1 ? columns - columns % kPanel<T> : 0;
  // Reading a few rows at a time, from end to end, suits the prefetcher.
  for (int64_t first = 0; first < depth && whole > 0; first += 8) {
    for (int64_t column = 0; column < whole; column += kPanel<T>) {
      for (int64_t row = first; row < std::min(first + 8, depth); ++row) {
        const T* source = b.data + row * b.row_stride + column;
        T* target = packed + column * depth + row * kPanel<T>;
        store(target, load(source));
        store(target + kWidth, load(source + kWidth));
      }
    }
  }
  for (int64_t column = whole; column < columns; column += kPanel<T>) {
    const int64_t width = std::min(kPanel<T>, columns - column);
    T* const panel = packed + column * depth;
    if (b.column_stride != 1) {
      if (width < kPanel<T>) std::fill_n(panel, depth * kPanel<T>, 0);
      copy_tile({panel, kPanel<T>, 1}, tile_of(b.from(0, column)), depth, width, sizeof(T));
      continue;
    }
    const int64_t left = std::min(width, kWidth);
    for (int64_t row = 0; row < depth; ++row) {
      store(panel + row * kPanel<T>, load_first(b.at(row, column), left));
      store(panel + row * kPanel<T> + kWidth, load_first(b.at(row, column + left), width - left));
    }
  }
}

// Adds `Count` rows of `b` from row `k` on, each times its element of `a`, to the one output row.
template <int Count, class T>
void add_scaled_rows(const Product<T>& part, int64_t k) {
  Vec<T> factors[Count];
  for (int i = 0; i < Count; ++i) factors[i] = *part.a.at(0, k + i);
  for_each_vector<T>(part.columns, [&, b = part.b.from(k, 0), output = part.output](auto at) {
    Vec<T> sum = factors[0] * at.read(b.data);
#pragma GCC unroll 8
    for (int i = 1; i < Count; ++i) sum = xsimd::fma(factors[i], at.read(b.at(i, 0)), sum);
    at.write(output, sum + at.read(output));
  });
}

template <class T>
void multiply_one_row(const Product<T>& part) {
  for (int64_t i = 0; i < part.columns; ++i)
    part.output[i] = part.bias != nullptr ? part.bias[i] : 0;
  int64_t k = 0;
  for (; k + 8 <= part.depth; k += 8) add_scaled_rows<8>(part, k);
  for (; k < part.depth; ++k) add_scaled_rows<1>(part, k);
}

// For a `b` of a few rows that each fit one vector.
template <class T>
void multiply_by_tiny(const Product<T> part) {
  Vec<T> b[kTinyDepth];
  for (int64_t k = 0; k < part.depth; ++k) b[k] = load_first(part.b.at(k, 0), part.columns);
  const Vec<T> start = part.bias != nullptr ? load_first(part.bias, part.columns) : Vec<T>(T(0));
  for (int64_t row = 0; row < part.rows; ++row) {
    Vec<T> sum = start;
    for (int64_t k = 0; k < part.depth; ++k)
      sum = xsimd::fma(Vec<T>(*part.a.at(row, k)), b[k], sum);
    // A whole vector may spill into the rows that are still to be written.
    if (part.pitch == part.columns && (part.rows - row) * part.pitch >= kLanes<T>) {
      store(part.output + row * part.pitch, sum);
    } else {
      store_first(part.output + row * part.pitch, sum, part.columns);
    }
  }
}

// The dot products of `x` with four rows that are `pitch` apart.
template <class T>
std::array<T, 4> four_dots(const T* x, const T* rows, int64_t pitch, int64_t depth) {
  constexpr int64_t kStretch = 512 * kLanes<T>;
  std::array<T, 4> totals{};
  for (int64_t begin = 0; begin < depth; begin += kStretch) {
    Vec<T> sums[4] = {T(0), T(0), T(0), T(0)};
    for_each_vector<T>(std::min(kStretch, depth - begin), [&](auto at) {
      const Vec<T> factor = at.read(x + begin);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i)
        sums[i] = xsimd::fma(factor, at.read(rows + i * pitch + begin), sums[i]);
    });
    for (int i = 0; i < 4; ++i) totals[i] += xsimd::reduce_add(sums[i]);
  }
  return totals;
}

// `along_rows` says that the rows are the many vectors, and the columns the few.
template <class T>
void multiply_by_dots(const Product<T>& part, bool along_rows) {
  const Matrix<T> many = along_rows ? part.a : part.b.transposed();
  const Matrix<T> few = along_rows ? part.b.transposed() : part.a;
  const int64_t many_count = along_rows ? part.rows : part.columns;
  const auto emit = [&](int64_t i, int64_t j, T dot) {
    const auto [row, column] = along_rows ? std::pair(i, j) : std::pair(j, i);
    part.output[row * part.pitch + column] = part.bias != nullptr ? dot + part.bias[column] : dot;
  };
  for (int64_t i = 0; i < many_count;) {
    const bool has_four = i + 4 <= many_count;
    for (int64_t j = 0; j < (along_rows ? part.columns : part.rows); ++j) {
      const T* x = few.at(j, 0);
      const T* y = many.at(i, 0);
      if (has_four) {
        const std::array<T, 4> dots = four_dots(x, y, many.row_stride, part.depth);
        for (int next = 0; next < 4; ++next) emit(i + next, j, dots[next]);
      } else {
        emit(i, j, T(sum_vectors<T>(part.depth, [&](auto at) { return at.read(x) * at.read(y); })));
      }
    }
    i += has_four ? 4 : 1;
  }
}

}  // namespace

template <class T>
Gemm<T>::Gemm(const Product<T>& example, int64_t parts) {
  const auto& [a, b, bias, output, pitch, rows, columns, depth] = example;
  constexpr auto kItem = int64_t{sizeof(T)};
  if (b.column_stride == 1 && columns <= kLanes<T> && depth <= kTinyDepth) {
    method_ = Method::Tiny;
  } else if (std::min(rows, columns) <= kFewVectors && a.column_stride == 1 && b.row_stride == 1 &&
             (depth >= 4 * kLanes<T> || columns == 1)) {
    method_ = columns <= rows ? Method::DotsOfRows : Method::DotsOfColumns;
  } else if (b.column_stride == 1 && depth * std::abs(b.row_stride) * kItem <= kInPlaceBytes) {
    method_ = Method::InPlace;
  } else if (b.column_stride == 1 && rows == 1) {
    method_ = Method::OneRow;
  } else {
    method_ = b.column_stride == 1 && rows <= kMostPackedRows ? Method::Streamed : Method::Packed;
  }
  depth_step_ =
      depth <= kMaxDepth<T> ? depth : round_up(ceil_div(depth, ceil_div(depth, kMaxDepth<T>)), 16);

  // Parts side by side share no packing of `b`, so cut across columns while parts stay wide.
  const int64_t widest = method_ == Method::Packed ? kPackedBytes / kItem / depth_step_ : columns;
  column_parts_ = ceil_div(columns, widest);
  if (column_parts_ >= parts) {
    column_parts_ = round_up(column_parts_, parts);
  } else if (columns * 2 >= rows) {
    column_parts_ = parts;
  }
  part_columns_ = round_up(ceil_div(columns, column_parts_), std::max<int64_t>(kPanel<T>, 4));
  column_parts_ = ceil_div(columns, part_columns_);
  const int64_t cuts =
      method_ == Method::DotsOfColumns ? 1 : parts / std::gcd(parts, column_parts_);
  part_rows_ = round_up(ceil_div(rows, column_parts_ >= 4 * parts ? 1 : cuts), 12);
  row_parts_ = ceil_div(rows, part_rows_);
  workspace_size_ =
      round_up(depth_step_ * (method_ == Method::Packed ? part_columns_ : kPanel<T>), 64);
}

template <class T>
void Gemm<T>::multiply_part(const Product<T>& product, int64_t index, T* workspace) const {
  const Product<T> part = product.part(index % row_parts_ * part_rows_, part_rows_,
                                       index / row_parts_ * part_columns_, part_columns_);
  switch (method_) {
    case Method::Tiny: return multiply_by_tiny(part);
    case Method::DotsOfRows: return multiply_by_dots(part, true);
    case Method::DotsOfColumns: return multiply_by_dots(part, false);
    case Method::OneRow: return multiply_one_row(part);
    default: return multiply_in_panels(part, workspace);
  }
}

template <class T>
void Gemm<T>::multiply_in_panels(const Product<T>& part, T* workspace) const {
  alignas(64) T packed_a[kMostPackedRows * kPackedPitch<T>];
  // The columns of `b` that are read where they lie. The others are packed.
  const int64_t direct = method_ == Method::Packed ? 0 : part.columns - part.columns % kPanel<T>;
  const bool copies_rows = method_ != Method::Streamed && part.a.column_stride == 1;
  const int64_t rows_at_once = copies_rows ? 2 * kTileRows : kMostPackedRows;

  for (int64_t k = 0; k < part.depth; k += depth_step_) {
    const int64_t depth = std::min(depth_step_, part.depth - k);
    pack_panels(workspace, part.b.from(k, direct), depth, part.columns - direct);
    for (int64_t row = 0; row < part.rows; row += rows_at_once) {
      const int64_t rows = std::min(rows_at_once, part.rows - row);
      copy_tile({packed_a, kPackedPitch<T>, 1}, tile_of(part.a.from(row, k)), rows, depth,
                sizeof(T));
      const auto sweep = [&](Sweep<T> job, int64_t column, bool is_first) {
        job.output = part.output + row * part.pitch + column;
        job.pitch = part.pitch;
        job.addend = !is_first ? job.output : part.bias != nullptr ? part.bias + column : nullptr;
        job.addend_pitch = is_first ? 0 : part.pitch;
        sweep_rows(job, rows);
      };
      const int64_t step = method_ == Method::Streamed ? kStreamedDepth : depth;
      for (int64_t done = 0; done < depth && direct > 0; done += step) {
        sweep({packed_a + done, part.b.at(k + done, 0), part.b.row_stride, kPanel<T>,
               std::min(step, depth - done), direct},
              0, k + done == 0);
      }
      if (direct < part.columns) {
        sweep({packed_a, workspace, kPanel<T>, depth * kPanel<T>, depth, part.columns - direct},
              direct, k == 0);
      }
    }
  }
}

template class Gemm<float>;
template class Gemm<double>;

}  // namespace oarlock_cpu
