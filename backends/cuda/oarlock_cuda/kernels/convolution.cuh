// Convolution and its gradients, as products with images that are never unfolded in memory.
#pragma once

#include "convolution_arguments.h"
#include "threads.cuh"

namespace oarlock_cuda {

// A column or a term. Where only one of the two places is used, the other is never computed.
struct Site {
  Site() = default;
  Site(const ConvolutionArguments& a, const ConvolutionArguments::Axis& axis, u32 number) {
    const u32 line = quotient(number, axis.width);
    const u32 plane = quotient(line, axis.height);
    const u32 down = line - plane * u32(axis.height.value);
    const u32 across = number - line * u32(axis.width.value);
    offset = plane * axis.plane_stride + down * axis.y_stride + across * axis.x_stride;
    y = axis.top + down * axis.y_step;
    x = axis.left + across * axis.x_step;
    in_images = plane * axis.image_stride + i64(i32(y)) * a.image_width + i32(x);
  }

  // As `divide`, in a third of the instructions. Both numbers must be below 2**31.
  static u32 quotient(u32 number, const Divisor& divisor) {
    const u32 multiplier = u32(divisor.multiplier >> 32) + 1;
    return (u32(u64(number) * multiplier >> 32) + number) >> i32(divisor.shift);
  }

  i64 offset;  // In the output or the matrix.
  i64 in_images;
  u32 y, x;  // Negative ones wrap.
};

// A column past the last repeats it, and is never stored.
inline Site column_site(const ConvolutionArguments& a, i64 column) {
  return {a, a.columns, u32(lesser(column, a.columns.count - 1))};
}

template <class T>
T unfolded(const ConvolutionArguments& a, const T* images, const Site& term, const Site& column) {
  const bool is_inside =
      term.y + column.y < u32(a.image_height) && term.x + column.x < u32(a.image_width);
  return is_inside ? images[term.in_images + column.in_images] : T{};
}

// The sums that one thread holds: evenly spaced rows and columns of one group.
template <class T, int Rows, int Columns>
struct ConvolutionSums {
  using Real = Wide<T>;

  void store(const ConvolutionArguments& a, i64 chunk) {
    if (a.partial_sums == nullptr) return finish(a);
    Real* sums = static_cast<Real*>(a.partial_sums) + column +
                 ((chunk * a.groups.value + group) * a.rows.value + row) * a.columns.count;
    each_row(a, [&](int i) {
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        if (has_column(a, j)) sums[i * spacing * a.columns.count + j * spacing] = values[i][j];
      }
    });
  }

  void finish(const ConvolutionArguments& a) {
    const i64 first_row = group * a.rows.value + row;
    each_row(a, [&](int i) {
      const auto of_row = [&](const void* vector, Real otherwise) {
        const T* items = static_cast<const T*>(vector);
        return items != nullptr ? widen(items[first_row + i * spacing]) : otherwise;
      };
      const Real scale = of_row(a.scale, 1), bias = of_row(a.bias, 0);
#pragma unroll
      for (Real& value : values[i]) value = value * scale + bias;
    });
    const i64 step = spacing * a.output_row_stride;
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
      if (!has_column(a, j)) break;
      const i64 start =
          first_row * a.output_row_stride + column_site(a, column + j * spacing).offset;
      if (const T* residual = static_cast<const T*>(a.residual)) {
        each_row(a, [&](int i) { values[i][j] += widen(residual[start + i * step]); });
      }
      each_row(a, [&](int i) {
        const Real value = a.has_relu && values[i][j] <= 0 ? 0 : values[i][j];
        static_cast<T*>(a.output)[start + i * step] = narrow<T>(value);
      });
    }
  }

  bool has_column(const ConvolutionArguments& a, int j) const {
    return column + j * spacing < a.columns.count;
  }

  template <class Visit>
  void each_row(const ConvolutionArguments& a, Visit visit) const {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      if (row + i * spacing < a.rows.value) visit(i);
    }
  }

  i64 group, row, column, spacing;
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
      for (int i = 0; i < kConvolutionRun; ++i) items[i] = base + term < end ? read(site, i) : T{};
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
    const auto [chunk, group] = divide(sheet, a.groups);
    const u32 begin = u32(chunk * a.chunk_length);
    const u32 end = u32(lesser(begin + a.chunk_length, a.terms.count));
    const T* matrix = static_cast<const T*>(a.matrix) + group * a.matrix_group_stride;
    const T* images = static_cast<const T*>(a.images) + group * a.image_group_stride;

    Loader of_matrix(a.matrix_runs_along_terms), of_images(a.images_run_along_terms);
    const T* rows[kConvolutionRun];
    Site columns[kConvolutionRun];
#pragma unroll
    for (int i = 0; i < kConvolutionRun; ++i) {
      const i64 row = row_tile * Side + of_matrix.slot + i * kSlots;
      rows[i] = matrix + lesser(row, a.rows.value - 1) * a.matrix_row_stride;
      columns[i] = column_site(a, column_tile * Side + of_images.slot + i * kSlots);
    }

    ConvolutionSums<T, kOwn, kOwn> sums{group,
                                        row_tile * Side + threadIdx.x / kAcross,
                                        column_tile * Side + threadIdx.x % kAcross,
                                        kAcross,
                                        {}};
    int side = 0;
#pragma unroll 1
    for (u32 base = begin;; base += kDepth, side ^= 1) {
      of_matrix.load(a, base, end, [&](const Site& term, int i) { return rows[i][term.offset]; });
      of_images.load(a, base, end, [&](const Site& term, int i) {
        return unfolded(a, images, term, columns[i]);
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

// For products too thin for tiles, as depthwise ones are. A line is a few columns of one row.
template <class T>
struct DirectConvolution {
  using Arguments = ConvolutionArguments;
  using Real = Wide<T>;

  static void run(const Arguments& a) {
    const Lane lane(a.lines);
    const auto [line, slot] = divide(lane.offset, a.slots);
    const auto [group, row] = divide(line, a.rows);
    const T* matrix =
        static_cast<const T*>(a.matrix) + group * a.matrix_group_stride + row * a.matrix_row_stride;
    const T* images = static_cast<const T*>(a.images) + group * a.image_group_stride;
    Site columns[kConvolutionRun];
#pragma unroll
    for (int j = 0; j < kConvolutionRun; ++j) columns[j] = column_site(a, slot + j * a.slots.value);

    ConvolutionSums<T, 1, kConvolutionRun> sums{group, row, slot, a.slots.value, {}};
#pragma unroll 3
    for (u32 number = u32(lane.begin) + lane.number; number < u32(lane.end); number += lane.lanes) {
      const Site term(a, a.terms, number);
      const Real factor = widen(matrix[term.offset]);
#pragma unroll
      for (int j = 0; j < kConvolutionRun; ++j) {
        Real& sum = sums.values[0][j];
        sum = fma(factor, widen(unfolded(a, images, term, columns[j])), sum);
      }
    }
#pragma unroll
    for (Real& sum : sums.values[0]) {
      sum = over_lanes(a.lines, sum, [](Real x, Real y) { return x + y; });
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
    const auto [line, column] = divide(lane.offset, a.slots);
    const auto [group, row] = divide(line, a.rows);
    ConvolutionSums<T, 1, 1>{group, row, column, 0, {{sum}}}.finish(a);
  }
};

}  // namespace oarlock_cuda
