// Convolution and its gradients, as products with images that are never unfolded in memory.
#pragma once

#include "convolution_arguments.h"
#include "threads.cuh"

namespace oarlock_cuda {

struct ShortDivision {
  u32 quotient, remainder;
};

inline ShortDivision divide(u32 number, const ShortDivisor& divisor) {
  const u32 quotient = (u32(u64(number) * divisor.multiplier >> 32) + number) >> divisor.shift;
  return {quotient, number - quotient * divisor.value};
}

// A column or a term. Where only one of its two places is used, the other is never computed.
struct alignas(kPackBytes) Site {
  Site() = default;
  Site(const ConvolutionArguments& a, const ConvolutionArguments::Axis& axis, u32 number) {
    const auto [line, across] = divide(number, axis.width);
    const auto [plane, down] = divide(line, axis.height);
    offset = plane * axis.plane_stride + down * axis.y_stride + across * axis.x_stride;
    y = axis.top + down * axis.y_step;
    x = axis.left + across * axis.x_step;
    in_images = plane * axis.image_stride + y * a.image_width + x;
  }

  u32 offset;  // In the output or the matrix.
  u32 in_images, y, x;
};

// These two repeat the last in place of one that is past it, whose results are never stored.
inline Site column_site(const ConvolutionArguments& a, u32 column) {
  return {a, a.columns, lesser(column, a.columns.count - 1)};
}

inline u32 row_start(const ConvolutionArguments& a, u32 group, u32 row) {
  return group * a.matrix_group_stride + lesser(row, a.group_rows.value - 1) * a.matrix_row_stride;
}

template <class T>
T matrix_element(const ConvolutionArguments& a, u32 row_start, const Site& term) {
  return static_cast<const T*>(a.matrix)[row_start + term.offset];
}

template <class T>
T unfolded_element(const ConvolutionArguments& a, u32 group, const Site& term, Site column) {
  const bool is_inside = term.y + column.y < a.image_height && term.x + column.x < a.image_width;
  const u32 offset = group * a.image_group_stride + term.in_images + column.in_images;
  return is_inside ? static_cast<const T*>(a.images)[offset] : T{};
}

// The sums that one thread holds: evenly spaced rows and columns. Rows are counted through all the
// groups.
template <class T, int Rows, int Columns>
struct ConvolutionSums {
  using Real = Wide<T>;

  void store(const ConvolutionArguments& a, u32 chunk) {
    if (a.partial_sums == nullptr) return finish(a);
    Real* sums =
        static_cast<Real*>(a.partial_sums) + (u64(chunk) * a.rows + row) * a.columns.count + column;
    each_row([&](int i) {
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        if (has_column(a, j)) sums[i * spacing * a.columns.count + j * spacing] = values[i][j];
      }
    });
  }

  void finish(const ConvolutionArguments& a) {
    each_row([&](int i) {
      const auto of_row = [&](const void* vector, Real otherwise) {
        const T* items = static_cast<const T*>(vector);
        return items != nullptr ? widen(items[row + i * spacing]) : otherwise;
      };
      const Real scale = of_row(a.scale, 1), bias = of_row(a.bias, 0);
#pragma unroll
      for (Real& value : values[i]) value = value * scale + bias;
    });
    const u32 step = spacing * a.output_row_stride;
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
      if (!has_column(a, j)) break;
      const u32 start = row * a.output_row_stride + Site(a, a.columns, column + j * spacing).offset;
      if (const T* residual = static_cast<const T*>(a.residual)) {
        each_row([&](int i) { values[i][j] += widen(residual[start + i * step]); });
      }
      each_row([&](int i) {
        const Real value = a.has_relu && values[i][j] <= 0 ? 0 : values[i][j];
        static_cast<T*>(a.output)[start + i * step] = narrow<T>(value);
      });
    }
  }

  bool has_column(const ConvolutionArguments& a, int j) const {
    return column + j * spacing < a.columns.count;
  }

  template <class Visit>
  void each_row(Visit visit) const {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      if (row + i * spacing < end_row) visit(i);
    }
  }

  u32 row, end_row, column, spacing;
  Real values[Rows][Columns];
};

// A block makes a square of `Side` rows and columns. While it multiplies one slab of terms from
// shared memory, the next is on its way into registers.
template <class T, int Side>
struct TiledConvolution {
  using Arguments = ConvolutionArguments;
  using Real = Wide<T>;
  // A slot of a slab holds lines that are `kSlots` apart, so that neighbouring threads load and
  // store neighbouring lines, and yet each reads its own from shared memory in one piece.
  using Slot = Pack<Real, kConvolutionRun>;
  static constexpr int kSlots = Side / kConvolutionRun;
  static constexpr int kDepth = kThreads / kSlots;
  static constexpr int kAcross = 16;  // Threads along each side.
  static constexpr int kOwn = Side / kAcross;
  static constexpr int kOwnSlots = kOwn / kConvolutionRun;
  // The spare slot keeps neighbouring terms in different banks.
  using Slab = Slot[kDepth][kSlots + 1];
  static_assert(kAcross * kAcross == kThreads);

  // The slot that this thread fills in each slab of one operand.
  struct Loader {
    explicit Loader(bool runs_along_terms)
        : term(runs_along_terms ? threadIdx.x % kDepth : threadIdx.x / kSlots),
          slot(runs_along_terms ? threadIdx.x / kDepth : threadIdx.x % kSlots) {}

    template <class Read>
    void load(const Arguments& a, u32 base, u32 end, Read read) {
      const Site site(a, a.terms, base + term);
#pragma unroll
      for (T& item : items) item = T{};
      if (base + term >= end) return;
#pragma unroll
      for (int i = 0; i < kConvolutionRun; ++i) items[i] = read(site, slot + i * kSlots);
    }

    void post(Slab& slab) const {
      Slot widened;
#pragma unroll
      for (int i = 0; i < kConvolutionRun; ++i) widened.items[i] = widen(items[i]);
      slab[term][slot] = widened;
    }

    u32 term, slot;
    T items[kConvolutionRun];
  };

  static void read_lines(const Slot* slots, Real (&lines)[kOwn]) {
#pragma unroll
    for (int s = 0; s < kOwnSlots; ++s) {
      const Slot slot = slots[s * kAcross];
#pragma unroll
      for (int i = 0; i < kConvolutionRun; ++i) lines[i * kOwnSlots + s] = slot.items[i];
    }
  }

  static void multiply(const Slab& left, const Slab& right, Real (&sums)[kOwn][kOwn]) {
#pragma unroll
    for (int term = 0; term < kDepth; ++term) {
      Real rows[kOwn], columns[kOwn];
      read_lines(&left[term][threadIdx.x / kAcross], rows);
      read_lines(&right[term][threadIdx.x % kAcross], columns);
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
#pragma unroll
        for (int j = 0; j < kOwn; ++j) sums[i][j] = fma(rows[i], columns[j], sums[i][j]);
      }
    }
  }

  static void run(const Arguments& a) {
    __shared__ Slab left[2], right[2];
    const auto [band, row_tile] = divide(blockIdx.x, a.row_tiles);
    const auto [sheet, column_tile] = divide(band, a.column_tiles);
    const u32 chunk = divide(sheet, a.groups).quotient, group = divide(sheet, a.groups).remainder;
    const u32 begin = chunk * a.chunk_length, end = lesser(begin + a.chunk_length, a.terms.count);

    // Held in registers, these would leave too few for a second block on each multiprocessor.
    __shared__ u32 rows[Side];
    __shared__ Site columns[Side];
    if (threadIdx.x < Side) {
      rows[threadIdx.x] = row_start(a, group, row_tile * Side + threadIdx.x);
      columns[threadIdx.x] = column_site(a, column_tile * Side + threadIdx.x);
    }
    __syncthreads();  // Every line has been found.

    Loader of_matrix(a.matrix_runs_along_terms), of_images(a.images_run_along_terms);
    const u32 first_row = group * a.group_rows.value;
    ConvolutionSums<T, kOwn, kOwn> sums{first_row + row_tile * Side + threadIdx.x / kAcross,
                                        first_row + a.group_rows.value,
                                        column_tile * Side + threadIdx.x % kAcross,
                                        kAcross,
                                        {}};
    int side = 0;
#pragma unroll 1
    for (u32 base = begin;; base += kDepth, side ^= 1) {
      of_matrix.load(a, base, end,
                     [&](const Site& term, u32 i) { return matrix_element<T>(a, rows[i], term); });
      of_images.load(a, base, end, [&](const Site& term, u32 i) {
        return unfolded_element<T>(a, group, term, columns[i]);
      });
      if (base != begin) multiply(left[side ^ 1], right[side ^ 1], sums.values);
      if (base >= end) break;
      of_matrix.post(left[side]);
      of_images.post(right[side]);
      __syncthreads();  // One slab is whole, and the other is free.
    }
    sums.store(a, chunk);
  }
};

// For products too thin for tiles, as depthwise ones are. A line is one column of a few rows, which
// may be of different groups, so that finding a term serves them all.
template <class T>
struct DirectConvolution {
  using Arguments = ConvolutionArguments;
  using Real = Wide<T>;

  static void run(const Arguments& a) {
    const Lane lane(a.lines);
    const auto [band, number] = divide(u32(lane.offset), a.column_count);
    ConvolutionSums<T, kConvolutionRun, 1> sums{band * kConvolutionRun, a.rows, number, 1, {}};
    const Site column(a, a.columns, number);
    u32 groups[kConvolutionRun], rows[kConvolutionRun];
#pragma unroll
    for (int i = 0; i < kConvolutionRun; ++i) {
      const auto [group, row] = divide(lesser(sums.row + i, a.rows - 1), a.group_rows);
      groups[i] = group;
      rows[i] = row_start(a, group, row);
    }
#pragma unroll 3
    for (u32 k = u32(lane.begin) + lane.number; k < u32(lane.end); k += lane.lanes) {
      const Site term(a, a.terms, k);
#pragma unroll
      for (int i = 0; i < kConvolutionRun; ++i) {
        Real& sum = sums.values[i][0];
        sum = fma(widen(matrix_element<T>(a, rows[i], term)),
                  widen(unfolded_element<T>(a, groups[i], term, column)), sum);
      }
    }
#pragma unroll
    for (auto& row : sums.values) {
      row[0] = over_lanes(a.lines, row[0], [](Real x, Real y) { return x + y; });
    }
    if (lane.has_line && lane.number == 0) sums.store(a, lane.chunk);
  }
};

// Adds up partial sums, always in the same order. A line is the chunks of one result.
template <class T>
struct FinishConvolution {
  using Arguments = ConvolutionArguments;
  using Real = Wide<T>;

  static void run(const Arguments& a) {
    const Lane lane(a.lines);
    const Real* parts = static_cast<const Real*>(a.partial_sums) + lane.offset;
    Real sum = 0;
#pragma unroll 4
    for (i64 chunk = lane.number; chunk < lane.end; chunk += lane.lanes) {
      sum += parts[chunk * a.lines.step];
    }
    sum = over_lanes(a.lines, sum, [](Real x, Real y) { return x + y; });
    if (!lane.has_line || lane.number != 0) return;
    const auto [row, column] = divide(u32(lane.offset), a.column_count);
    ConvolutionSums<T, 1, 1>{row, a.rows, column, 0, {{sum}}}.finish(a);
  }
};

}  // namespace oarlock_cuda
