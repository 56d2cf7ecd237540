#include "loops/thin_products.h"

#include <array>

#include "support/half_vectors.h"
#include "support/lane_sums.h"

namespace oarlock_cpu {
namespace {

// Adds `Count` rows of `b`, from row `k` on and `spacing` apart, each times its element of `a`, to
// the one output row.
template <int Count, class T, class Element>
void add_scaled_rows(const Product<T>& part, Matrix<Element> rows, int64_t k, int64_t spacing) {
  Vec<T> factors[Count];
  for (int i = 0; i < Count; ++i) factors[i] = *part.a.at(0, k + i * spacing);
  const Matrix<Element> b{rows.at(k, 0), rows.row_stride * spacing, 1};
  for_each_vector<T>(part.columns, [&, b, output = part.output](auto at) {
    Vec<T> sum = factors[0] * read_widened(at, b.data);
#pragma GCC unroll 8
    for (int i = 1; i < Count; ++i) sum = xsimd::fma(factors[i], read_widened(at, b.at(i, 0)), sum);
    at.write(output, sum + at.read(output));
  });
}

// How many long vectors go through `dot_products` at once, and the most short ones with them.
template <class T>
constexpr int kDotsAtOnce = std::min<int>(4, kLanes<T>);
constexpr int kFewAtOnce = 3;
template <class T>
constexpr int64_t kShortDepth = 32 * kLanes<T>;

template <class T, class Element>
struct Dots {
  std::array<const Element*, kDotsAtOnce<T>> many;
  int64_t few_pitch;
  int64_t depth;
  const char* next;  // Memory to prefetch, a step further for each vector of the depth.
  int64_t step;
};

// Lane `i` of `totals[j]` gets the dot product of `job.many[i]` with row `j` of `few`.
template <class T, class Element, int Few>
[[gnu::flatten]] void dot_products(Dots<T, Element>& job, const T* few, Vec<T>* totals) {
  constexpr int64_t kStretch = 384 * kLanes<T>;
  const Dots<T, Element> given = job;
  const char* next = job.next;
  for (int64_t begin = 0; begin < given.depth; begin += kStretch) {
    std::array<Vec<T>, kDotsAtOnce<T>> sums[Few];
#pragma GCC unroll 12
    for (int i = 0; i < Few * kDotsAtOnce<T>; ++i) sums[i % Few][i / Few] = T(0);
    for_each_vector<T>(std::min(kStretch, given.depth - begin), [&](auto at) {
      __builtin_prefetch(next += given.step, 0, 2);
      Vec<T> factors[Few];
#pragma GCC unroll 4
      for (int j = 0; j < Few; ++j) factors[j] = at.read(few + j * given.few_pitch + begin);
#pragma GCC unroll 4
      for (int i = 0; i < kDotsAtOnce<T>; ++i) {
        const Vec<T> values = in_register(read_widened(at, given.many[i] + begin));
#pragma GCC unroll 4
        for (int j = 0; j < Few; ++j) sums[j][i] = xsimd::fma(factors[j], values, sums[j][i]);
      }
    });
#pragma GCC unroll 4
    for (int j = 0; j < Few; ++j) {
      const Vec<T> stretch = lane_sums<T, kDotsAtOnce<T>>(sums[j]);
      totals[j] = begin == 0 ? stretch : totals[j] + stretch;
    }
  }
  job.next = next;
}

// The dot product of row `i` of `many` with row `j` of `few` goes to
// `outputs[i * many_pitch + j * few_pitch]`.
template <class T, class Element>
void long_dot_products(T* outputs, int64_t many_pitch, int64_t few_pitch, Matrix<Element> many,
                       int64_t many_count, Matrix<T> few, int64_t few_count, int64_t depth) {
  static constexpr std::array kLoops{dot_products<T, Element, 1>, dot_products<T, Element, 2>,
                                     dot_products<T, Element, 3>};
  constexpr int64_t kAtOnce = kDotsAtOnce<T>;
  const int64_t passes = ceil_div(few_count, kFewAtOnce);
  const int64_t at_once = ceil_div(few_count, passes);
  // With one pass, the hardware prefetcher is enough.
  const bool fetches = passes > 1 && many.row_stride == depth;
  // It does that best along vectors that are far apart, each of which runs on into the next.
  const int64_t groups = ceil_div(many_count, kAtOnce);
  const int64_t spacing = passes > 1 ? 1 : groups;
  Dots<T, Element> job{{},
                       few.row_stride,
                       depth,
                       nullptr,
                       fetches ? ceil_div(kAtOnce * kLanes<T> * sizeof(Element), passes) : 0};
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t i = passes > 1 ? group * kAtOnce : group;
    const auto exists = [&](int64_t n) { return i + n * spacing < many_count; };
    for (int64_t n = 0; n < kAtOnce; ++n) job.many[n] = many.at(exists(n) ? i + n * spacing : i, 0);
    job.next = fetches ? reinterpret_cast<const char*>(many.at(i + kAtOnce, 0))
                       : reinterpret_cast<const char*>(few.data);
    for (int64_t j = 0; j < few_count; j += at_once) {
      const int64_t height = std::min(at_once, few_count - j);
      Vec<T> totals[kFewAtOnce];
      kLoops[height - 1](job, few.at(j, 0), totals);
      for (int64_t m = 0; m < height; ++m) {
        T dots[kLanes<T>];
        store(dots, totals[m]);
        T* const output = outputs + i * many_pitch + (j + m) * few_pitch;
#pragma GCC unroll 4
        for (int64_t n = 0; n < kAtOnce; ++n) {
          if (exists(n)) output[n * spacing * many_pitch] = dots[n];
        }
      }
    }
  }
}

// The dot products of `count` short rows with one vector. Summing across lanes is most of that
// work, so it is done for as many rows as a vector has lanes.
template <class T>
[[gnu::flatten]] void short_dot_products(T* output, Matrix<T> rows, int64_t count, const T* vector,
                                         int64_t depth) {
  const auto dots = [=](auto row_at) {
    std::array<Vec<T>, kLanes<T>> sums;
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) sums[i] = T(0);
    for_each_vector<T>(depth, [&](auto at) {
      const Vec<T> factor = at.read(vector);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes<T>; ++i) sums[i] = xsimd::fma(factor, at.read(row_at(i)), sums[i]);
    });
    return lane_sums<T, kLanes<T>>(sums);
  };
  int64_t row = 0;
  for (; row + kLanes<T> <= count; row += kLanes<T>) {
    store(output + row, dots([&](int i) { return rows.at(row + i, 0); }));
  }
  if (row == count) return;
  const Vec<T> last = dots([&](int i) { return rows.at(std::min(row + i, count - 1), 0); });
  store_first(output + row, last, count - row);
}

}  // namespace

template <class T>
void start_with_bias(const Product<T>& part) {
  for (int64_t row = 0; row < part.rows; ++row) {
    T* const output = part.output + row * part.pitch;
    if (part.bias != nullptr) std::copy_n(part.bias, part.columns, output);
    if (part.bias == nullptr) std::fill_n(output, part.columns, T(0));
  }
}

template <class T>
void multiply_vectors(const Product<T>& part) {
  const auto term = [x = part.a.data, y = part.b.data](auto at) { return at.read(x) * at.read(y); };
  *part.output = T(sum_vectors<T>(part.depth, term) + (part.bias != nullptr ? *part.bias : 0));
}

template <class T>
void multiply_one_row(const Product<T>& part) {
  start_with_bias(part);
  part.visit_b([&](auto b) {
    // Memory is quickest along streams that are far apart, each of which runs on into its next row.
    // An odd spacing keeps them from the same cache sets.
    const int64_t spacing = std::max<int64_t>((part.depth / 8 - 1) | 1, 0);
    int64_t k = 0;
    for (; k < spacing; ++k) add_scaled_rows<8>(part, b, k, spacing);
    for (k *= 8; k + 8 <= part.depth; k += 8) add_scaled_rows<8>(part, b, k, 1);
    for (; k < part.depth; ++k) add_scaled_rows<1>(part, b, k, 1);
  });
}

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

template <class T>
void multiply_by_dots(const Product<T>& part, bool along_rows, T* workspace) {
  const Matrix<T> many = along_rows ? part.a : part.b.transposed();
  Matrix<T> few = along_rows ? part.b.transposed() : part.a;
  const int64_t many_count = along_rows ? part.rows : part.columns;
  const int64_t few_count = along_rows ? part.columns : part.rows;
  if (few.column_stride != 1) {
    copy_tile({workspace, part.depth, 1}, tile_of(few), few_count, part.depth, sizeof(T));
    few = {workspace, part.depth, 1};
  }
  const int64_t many_pitch = along_rows ? part.pitch : 1;
  const int64_t few_pitch = along_rows ? 1 : part.pitch;
  const auto multiply = [&](auto rows) {
    long_dot_products(part.output, many_pitch, few_pitch, rows, many_count, few, few_count,
                      part.depth);
  };
  if (part.has_half_b()) {
    part.visit_b([&](auto b) { multiply(b.transposed()); });
  } else if (few_count == 1 && many_pitch == 1 && part.depth <= kShortDepth<T>) {
    short_dot_products(part.output, many, many_count, few.data, part.depth);
  } else {
    multiply(many);
  }
  for (int64_t row = 0; row < part.rows && part.bias != nullptr; ++row) {
    add_row(part.output + row * part.pitch, part.bias, part.columns);
  }
}

template void start_with_bias(const Product<float>&);
template void start_with_bias(const Product<double>&);
template void multiply_vectors(const Product<float>&);
template void multiply_vectors(const Product<double>&);
template void multiply_one_row(const Product<float>&);
template void multiply_one_row(const Product<double>&);
template void multiply_by_tiny(Product<float>);
template void multiply_by_tiny(Product<double>);
template void multiply_by_dots(const Product<float>&, bool, float*);
template void multiply_by_dots(const Product<double>&, bool, double*);

}  // namespace oarlock_cpu
