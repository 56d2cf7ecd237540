// A blocked GEMM. A group of rows of `a` stays in cache while panels of `b` stream past it, and an
// output tile stays in registers. While it multiplies, a tile prefetches the next part of `b`.
#include "loops/gemm.h"

#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "loops/thin_products.h"
#include "support/half_vectors.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kPageBytes = 4096;

// A tile is one panel wide, and as tall as the registers allow.
constexpr int64_t kTileRows = kVectorRegisters == 32 ? 12 : 6;
constexpr int64_t kGroupRows = 60;
constexpr int64_t kTilesToFetchPanel = 24 / kTileRows;

template <class T>
constexpr int64_t kMaxDepth = 1536 / sizeof(T);
// A block of `b` and the one being prefetched share the L2 cache with the rows of `a`.
constexpr int64_t kBlockBytes = 128 << 10;
// From this many rows on, reading `a` again for each block costs more than packing `b` as a whole.
constexpr int64_t kManyRows = 256;
constexpr int64_t kWidestPart = 384;
constexpr int64_t kPartsPerThread = 12;
constexpr int64_t kInPlaceBytes = 16 << 10;
constexpr int64_t kMostDotColumns = 12;
constexpr int64_t kMostDotRows = 24;
constexpr int64_t kStreamedDepth = 16;  // How many rows of `b` are read side by side.

// Memory to prefetch: each tile takes one run of it, a step further for each row of its panel.
struct Ahead {
  const char* run = nullptr;
  int64_t runs = 0;
  int64_t run_stride = 0;
  int64_t step = 0;
};

// Each gets the tiles that those before it leave.
struct Fetches {
  Ahead& next() { return b.runs > 0 ? b : a.runs > 0 ? a : residual; }

  Ahead b;
  Ahead a;
  Ahead residual;
};

// Tiles one below another. It moves down as they are done.
template <class T>
struct Sweep {
  const T* a;  // Its rows are contiguous.
  int64_t a_pitch;
  const T* b;  // Padded to whole vectors.
  int64_t b_pitch;
  int64_t depth;
  int64_t columns;
  const T* addend;  // The bias with a pitch of 0, the output so far, or null.
  int64_t addend_pitch;
  T* output;
  int64_t pitch;
  Fetches* fetches;
};

// The rare tiles that end inside a vector.
template <class T>
[[gnu::noinline]] void store_narrow_tile(const Sweep<T>& job, const T* tile, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector<T>(job.columns, [&](auto at) {
      Vec<T> sum = load(tile + row * kPanel<T> + at.offset);
      if (job.addend != nullptr) sum += at.read(job.addend + row * job.addend_pitch);
      at.write(job.output + row * job.pitch, sum);
    });
  }
}

template <class T, int Rows, int Vectors>
void multiply_tiles(Sweep<T>& job, int64_t count) {
  constexpr int64_t kWidth = kLanes<T>;
  for (; count > 0; --count) {
    const T* const a = job.a;
    const T* b = job.b;
    const int64_t a_pitch = job.a_pitch;
    const int64_t b_pitch = job.b_pitch;
    Ahead& ahead = job.fetches->next();
    const bool fetches = ahead.runs-- > 0;
    const char* next = fetches ? ahead.run : reinterpret_cast<const char*>(b);
    const int64_t step = fetches ? ahead.step : 0;
    ahead.run += ahead.run_stride;

    Vec<T> sums[Rows][Vectors];
#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
      sums[row][0] = T(0);
      sums[row][Vectors - 1] = T(0);
      __builtin_prefetch(job.output + row * job.pitch + Vectors * kWidth - 1, 1);
    }
#pragma GCC unroll 4
    for (int64_t k = 0, depth = job.depth; k != depth; ++k, b += b_pitch, next += step) {
      __builtin_prefetch(next, 0, 2);
      const Vec<T> across[2] = {load(b), load(b + (Vectors - 1) * kWidth)};
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        const Vec<T> factor(a[row * a_pitch + k]);
#pragma GCC unroll 2
        for (int i = 0; i < Vectors; ++i)
          sums[row][i] = xsimd::fma(factor, across[i], sums[row][i]);
      }
    }

    const auto for_each_sum = [&](auto body) {
#pragma GCC unroll 24
      for (int i = 0; i < Rows * Vectors; ++i) {
        body(sums[i / Vectors][i % Vectors], i / Vectors, i % Vectors * kWidth);
      }
    };
    if (job.columns == Vectors * kWidth) {
      if (job.addend != nullptr) {
        for_each_sum([addend = job.addend, pitch = job.addend_pitch](Vec<T>& sum, int row, int at) {
          sum += load(addend + row * pitch + at);
        });
      }
      for_each_sum([output = job.output, pitch = job.pitch](Vec<T> sum, int row, int at) {
        store(output + row * pitch + at, sum);
      });
    } else {
      T tile[Rows][kPanel<T>];
      for_each_sum([&](Vec<T> sum, int row, int at) { store(tile[row] + at, sum); });
      store_narrow_tile(job, tile[0], Rows);
    }
    job.a += Rows * a_pitch;
    job.output += Rows * job.pitch;
    if (job.addend != nullptr) job.addend += Rows * job.addend_pitch;
  }
}

template <class T, size_t... Index>
constexpr auto make_tile_loops(std::index_sequence<Index...> /*heights*/) {
  return std::array{
      std::array{multiply_tiles<T, Index + 1, 1>, multiply_tiles<T, Index + 1, 2>}...};
}

// Cuts rows into tiles of nearly equal height, since a very short one cannot saturate the FMA
// units.
class TileColumn {
 public:
  explicit TileColumn(int64_t rows)
      : count_(ceil_div(rows, kTileRows)), height_(rows / count_), taller_(rows % count_) {}

  int64_t count() const { return count_; }

  template <class T>
  void multiply(Sweep<T> job) const {
    static constexpr auto kLoops = make_tile_loops<T>(std::make_index_sequence<kTileRows>());
    const bool is_wide = job.columns > kLanes<T>;
    if (taller_ > 0) kLoops[height_][is_wide](job, taller_);
    kLoops[height_ - 1][is_wide](job, count_ - taller_);
  }

 private:
  int64_t count_;
  int64_t height_;
  int64_t taller_;
};

template <class T>
void pack_panels(T* packed, int64_t panel_stride, Matrix<T> b, int64_t depth, int64_t columns) {
  constexpr int64_t kWidth = kLanes<T>;
  constexpr int64_t kRowsAtOnce = 4;  // Reading a few rows from end to end suits the prefetcher.
  const int64_t whole = b.column_stride == 1 ? columns / kPanel<T> : 0;
  const auto copy_rows = [&](int64_t first, auto count) {
    for (int64_t panel = 0; panel < whole; ++panel) {
      for (int64_t row = first; row < first + count; ++row) {
        const T* source = b.data + row * b.row_stride + panel * kPanel<T>;
        T* target = packed + panel * panel_stride + row * kPanel<T>;
        store(target, load(source));
        store(target + kWidth, load(source + kWidth));
      }
    }
  };
  int64_t done = whole > 0 ? 0 : depth;
  for (; done + kRowsAtOnce <= depth; done += kRowsAtOnce) {
    copy_rows(done, std::integral_constant<int64_t, kRowsAtOnce>());
  }
  for (; done < depth; ++done) copy_rows(done, std::integral_constant<int64_t, 1>());

  for (int64_t column = whole * kPanel<T>; column < columns; column += kPanel<T>) {
    const int64_t width = std::min(kPanel<T>, columns - column);
    T* const panel = packed + column / kPanel<T> * panel_stride;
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

template <int FractionBits>
void pack_panels(float* packed, int64_t panel_stride, Matrix<Half<FractionBits>> b, int64_t depth,
                 int64_t columns) {
  constexpr int64_t kRowsAtOnce = 64;
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, depth - first);
    for (int64_t column = 0; column < columns; column += kPanel<float>) {
      const int64_t width = std::min(kPanel<float>, columns - column);
      float* const panel = packed + column / kPanel<float> * panel_stride + first * kPanel<float>;
      Matrix<Half<FractionBits>> block = b.from(first, column);
      if (b.row_stride == 1 && b.column_stride != 1) {
        float widened[kPanel<float> * kRowsAtOnce];
        for (int64_t i = 0; i < width; ++i)
          widen_row(widened + i * kRowsAtOnce, block.at(0, i), rows);
        pack_panels<float>(panel, 0, {widened, 1, kRowsAtOnce}, rows, width);
        continue;
      }
      Half<FractionBits> padded[kRowsAtOnce * kPanel<float>];
      if (b.column_stride != 1 || width < kPanel<float>) {
        std::fill_n(padded, rows * kPanel<float>, Half<FractionBits>{});
        copy_tile({padded, kPanel<float>, 1}, tile_of(block), rows, width, 2);
        block = {padded, kPanel<float>, 1};
      }
      for (int64_t row = 0; row < rows; ++row)
        widen_row(panel + row * kPanel<float>, block.data + row * block.row_stride, kPanel<float>);
    }
  }
}

// Prefetches a block of an unpacked matrix, from tiles that are `steps` deep.
template <class T>
Ahead block_ahead(Matrix<T> b, int64_t depth, int64_t columns, int64_t steps) {
  if (b.column_stride != 1) {
    b = b.transposed();
    std::swap(depth, columns);
  }
  if (b.column_stride != 1) return {};
  constexpr auto kItem = int64_t{sizeof(T)};
  return {reinterpret_cast<const char*>(b.data), depth, b.row_stride * kItem,
          ceil_div(columns * kItem, steps)};
}

// Prefetches a panel, evenly over that many tiles.
template <class T>
Ahead panel_ahead(const T* panel, int64_t steps, int64_t tiles) {
  const int64_t step = ceil_div(kPanel<T> * sizeof(T), tiles);
  return {reinterpret_cast<const char*>(panel), tiles, step * steps, step};
}

// A group of rows, over one step of the depth.
template <class T>
struct Slab {
  // Adds the product with `count` rows of a panel, which begin at row `first` of this step.
  void multiply(int64_t column, const T* panel, int64_t pitch, int64_t first, int64_t count) const {
    T* const output = group.output + column;
    const T* const bias = group.bias != nullptr ? group.bias + column : nullptr;
    const bool starts = begin + first == 0;
    tiles.multiply<T>({a.data + first, a.row_stride, panel, pitch, count,
                       std::min(kPanel<T>, group.columns - column), starts ? bias : output,
                       starts ? 0 : group.pitch, output, group.pitch, fetches});
  }

  // Reads `b` in place, `step` rows at a time.
  void multiply_in_place(int64_t columns, int64_t step) const {
    for (int64_t first = 0; first < depth && columns > 0; first += step) {
      if (group.b.row_stride == group.columns && begin + first + step < group.depth) {
        // The next rows are one stretch, as long as the panels of these.
        fetches->b = panel_ahead(group.b.at(begin + first + step, 0), step, 1);
        fetches->b.runs = columns / kPanel<T>;
      }
      for (int64_t column = 0; column < columns; column += kPanel<T>) {
        multiply(column, group.b.at(begin + first, column), group.b.row_stride, first,
                 std::min(step, depth - first));
      }
    }
  }

  void multiply_prepacked() const {
    const int64_t beyond = group.depth - begin - depth;
    // A tall group has enough tiles to prefetch more than the next panel.
    *fetches = {};
    if (tiles.count() >= 2 * kTilesToFetchPanel) {
      const Matrix<T> next =
          beyond > 0 ? group.a.from(0, begin + depth) : group.a.from(group.rows, 0);
      fetches->a = block_ahead(next, group.rows, depth, depth);
      if (beyond == 0 && group.residual != nullptr) {
        fetches->residual =
            block_ahead<T>({group.residual, group.pitch, 1}, group.rows, group.columns, depth);
      }
    }
    for (int64_t column = 0; column < group.columns; column += kPanel<T>) {
      const auto panel = [&](int64_t at, int64_t row) {
        return group.packed_b + at * group.depth + row * kPanel<T>;
      };
      // After the last panel comes the next step, and after the last step the part to the right.
      const int64_t right = column + kPanel<T>;
      const T* next = panel(right, begin);
      if (right >= group.columns) next = beyond > 0 ? panel(0, begin + depth) : panel(right, 0);
      const bool fetches_more = fetches->a.runs > 0 || fetches->residual.runs > 0;
      fetches->b = panel_ahead(next, depth, fetches_more ? kTilesToFetchPanel : tiles.count());
      multiply(column, panel(column, begin), kPanel<T>, 0, depth);
    }
  }

  Product<T> group;
  int64_t begin;
  int64_t depth;
  Matrix<T> a;  // From `begin` on, with contiguous rows.
  Fetches* fetches;
  TileColumn tiles{group.rows};
};

// A deep product's output is too small to divide among threads.
template <class T>
bool is_deep(const Product<T>& product) {
  return product.depth >= 32 * std::max({product.rows, product.columns, int64_t{128}});
}

// Each dot product ends with a horizontal sum, which only a long depth amortises.
template <class T>
bool suits_dots(int64_t few, int64_t depth, int64_t most) {
  return few == 1 ? depth > kTinyDepth
                  : few <= most && depth >= std::max<int64_t>(few, 4) * kLanes<T>;
}

}  // namespace

template <class T>
void Product<T>::finish() const {
  if (activation == nullptr && residual == nullptr) return;
  for (int64_t row = 0; row < rows; ++row) {
    T* const line = output + row * pitch;
    if (activation != nullptr) activation(line, {line}, columns);
    if (residual != nullptr) add_row(line, residual + row * pitch, columns);
  }
}

template <class T>
void pack_b(T* packed, Matrix<T> b, int64_t depth, int64_t columns) {
  pack_panels(packed, depth * kPanel<T>, b, depth, columns);
}

template <class T>
typename Gemm<T>::Method Gemm<T>::choose_method(const Product<T>& example) {
  const Matrix<T> b = example.b;
  const int64_t rows = example.rows;
  const int64_t columns = example.columns;
  const int64_t depth = example.depth;
  if (depth == 0) return Method::Empty;
  if (example.has_half_b()) {
    const Matrix<uint16_t> half = example.half_b.bits;
    if (half.row_stride == 1 && suits_dots<T>(rows, depth, kMostDotRows))
      return Method::DotsOfColumns;
    return rows == 1 && half.column_stride == 1 ? Method::OneRow : Method::Packed;
  }
  if (rows == 1 && columns == 1 && example.a.column_stride == 1 && b.row_stride == 1)
    return Method::Dot;
  if (b.column_stride == 1 && columns <= kLanes<T> && depth <= kTinyDepth) return Method::Tiny;
  // Copying the few vectors must be little work beside the products.
  if (example.a.column_stride == 1 && columns <= rows && (b.row_stride == 1 || rows >= 32) &&
      columns % kLanes<T> != 0 && suits_dots<T>(columns, depth, kMostDotColumns)) {
    return Method::DotsOfRows;
  }
  if (b.row_stride == 1 && suits_dots<T>(rows, depth, kMostDotRows)) return Method::DotsOfColumns;
  if (b.column_stride != 1) return Method::Packed;
  if (rows == 1 && columns > 4 * kPanel<T>) return Method::OneRow;
  if (depth * std::abs(b.row_stride) * int64_t{sizeof(T)} <= kInPlaceBytes) return Method::InPlace;
  if (rows == 1) return Method::OneRow;
  return rows <= kTileRows ? Method::Streamed : Method::Packed;
}

template <class T>
bool Gemm<T>::is_worth_keeping_b(const Product<T>& product) {
  // With fewer rows, the product is memory-bound in any layout of `b`.
  if (product.rows <= 4 || is_deep(product) || product.has_half_b()) return false;
  const Method method = choose_method(product);
  return method == Method::Packed || method == Method::Streamed || method == Method::DotsOfColumns;
}

template <class T>
bool Gemm<T>::is_worth_packing_b(const Product<T>& product) {
  if (product.has_half_b()) return false;
  const int64_t many = product.a.column_stride == 1 ? kManyRows : kManyRows / 2;
  return product.rows >= many && !is_deep(product) && choose_method(product) == Method::Packed;
}

template <class T>
int64_t Gemm<T>::slices_for(const Product<T>& product) {
  if (is_deep(product)) return 16;
  // Threads that stream parts of the same short rows each fetch much of what the others read.
  const Method method = choose_method(product);
  const bool streams = method == Method::OneRow || method == Method::Streamed;
  const int64_t row_bytes = product.columns * sizeof(T);
  const bool is_large = product.depth >= 256 && row_bytes * product.depth >= 2 * kBlockBytes;
  return streams && is_large && row_bytes <= 4 * kPageBytes ? 4 : 1;
}

template <class T>
Gemm<T>::Gemm(const Product<T>& example, int64_t parts, bool is_prepacked)
    : method_(is_prepacked ? Method::Prepacked : choose_method(example)) {
  const int64_t depth = example.depth;
  int64_t deepest = kMaxDepth<T>;
  const bool has_rows = example.b.column_stride == 1 || example.half_b.bits.column_stride == 1;
  if (method_ == Method::Packed && has_rows && example.columns > 4 * kPanel<T>) {
    // So that a block has as many tiles as the next has rows to fetch.
    constexpr int64_t kPanelRows = kBlockBytes / (kPanel<T> * sizeof(T));
    const auto rows = int64_t(std::sqrt(ceil_div(example.rows, kTileRows) * kPanelRows));
    deepest = std::min(deepest, round_up(rows, 16));
  }
  depth_step_ = even_step(depth, deepest, 16);
  cut(example, parts);

  const Matrix<T> a = example.a;
  if (method_ == Method::DotsOfRows) {
    workspace_size_ = example.b.row_stride != 1 ? example.columns * depth : 0;
  } else if (method_ == Method::DotsOfColumns) {
    workspace_size_ = a.column_stride != 1 ? example.rows * depth : 0;
  } else if (method_ >= Method::InPlace) {
    // Rows that are a multiple of a page apart would cause cache set conflicts.
    const bool rows_collide = a.row_stride * sizeof(T) % kPageBytes == 0 && part_rows_ > kTileRows;
    packs_a_ = a.column_stride != 1 || (rows_collide && part_columns_ >= 8 * kPanel<T>);
    const int64_t panels = method_ == Method::Packed ? part_columns_ / kPanel<T> : 1;
    room_for_b_ = round_up(panels * (depth_step_ * kPanel<T> + kLine<T>), kLine<T>);
    const int64_t group = packs_a_ ? std::min(example.rows, kGroupRows) : 0;
    workspace_size_ = room_for_b_ + group * (depth_step_ + kLine<T>);
  }
  workspace_size_ = round_up(workspace_size_, 64);
}

template <class T>
void Gemm<T>::cut(const Product<T>& example, int64_t parts) {
  const int64_t rows = example.rows;
  const int64_t columns = example.columns;
  int64_t down = 1;
  int64_t across = 1;
  if (method_ == Method::Prepacked) {
    // Parts share no work, so small ones cost nothing, and a thread that is ahead can take more.
    down = ceil_div(rows, kGroupRows);
    across = std::max(ceil_div(columns, kWidestPart),
                      parts > 1 ? ceil_div(kPartsPerThread * parts, down) : 1);
  } else if (method_ == Method::DotsOfRows) {
    down = parts;
  } else if (method_ == Method::DotsOfColumns) {
    across = parts;
  } else {
    if (method_ == Method::Packed)
      across = ceil_div(columns, kBlockBytes / sizeof(T) / depth_step_);
    // Parts side by side share no packing of `b`, so cut across columns while parts stay wide.
    if (across >= parts) {
      across = round_up(across, parts);
    } else if (columns * 2 >= rows) {
      across = parts;
    }
  }
  part_columns_ =
      across == 1 ? round_up(columns, kPanel<T>) : round_up(ceil_div(columns, across), kPanel<T>);
  column_parts_ = across == 1 ? 1 : ceil_div(columns, part_columns_);
  if (parts > 1 && down == 1 && column_parts_ < 4 * parts && method_ != Method::DotsOfColumns &&
      method_ != Method::Prepacked) {
    down = parts / std::gcd(parts, column_parts_);
  }
  part_rows_ = down == 1
                   ? rows
                   : round_up(ceil_div(rows, down), method_ == Method::DotsOfRows ? 4 : kTileRows);
  row_parts_ = down == 1 ? 1 : ceil_div(rows, part_rows_);
}

template <class T>
void Gemm<T>::multiply_part(const Product<T>& product, int64_t index, T* workspace) const {
  const Product<T> part = part_count() == 1
                              ? product
                              : product.part(index / column_parts_ * part_rows_, part_rows_,
                                             index % column_parts_ * part_columns_, part_columns_);
  switch (method_) {
    case Method::Empty: start_with_bias(part); break;
    case Method::Dot: multiply_vectors(part); break;
    case Method::Tiny: multiply_by_tiny(part); break;
    case Method::DotsOfRows: multiply_by_dots(part, true, workspace); break;
    case Method::DotsOfColumns: multiply_by_dots(part, false, workspace); break;
    case Method::OneRow: multiply_one_row(part); break;
    default: return multiply_in_panels(part, workspace);  // Finishes each group of rows.
  }
  part.finish();
}

template <class T>
void Gemm<T>::multiply_in_panels(const Product<T>& part, T* workspace) const {
  // The columns of `b` that are read in place, and those that are packed here.
  const bool is_in_place = method_ == Method::InPlace || method_ == Method::Streamed;
  const int64_t direct = is_in_place ? part.columns - part.columns % kPanel<T> : 0;
  const int64_t packed = method_ == Method::Prepacked ? 0 : part.columns - direct;
  // A cache line of padding between panels avoids L1 set conflicts.
  const int64_t panel_stride = depth_step_ * kPanel<T> + kLine<T>;
  const int64_t group_rows = even_step(part.rows, kGroupRows, kTileRows);

  for (int64_t k = 0; k < part.depth; k += depth_step_) {
    const int64_t depth = std::min(depth_step_, part.depth - k);
    const int64_t beyond = part.depth - k - depth;
    Fetches fetches;
    part.visit_b([&](auto b) {
      if (packed > 0) pack_panels(workspace, panel_stride, b.from(k, direct), depth, packed);
      if (method_ == Method::Packed && beyond > 0) {
        fetches.b = block_ahead(b.from(k + depth, 0), std::min(beyond, depth), packed, depth);
      }
    });
    for (int64_t row = 0; row < part.rows; row += group_rows) {
      Slab<T> slab{part.part(row, group_rows, 0, part.columns), k, depth, part.a.from(row, k),
                   &fetches};
      if (packs_a_) {
        const Matrix<T> copy{workspace + room_for_b_, depth_step_ + kLine<T>, 1};
        copy_tile(tile_of(copy), tile_of(slab.a), slab.group.rows, depth, sizeof(T));
        slab.a = copy;
      }
      if (method_ == Method::Prepacked) slab.multiply_prepacked();
      slab.multiply_in_place(direct, method_ == Method::Streamed ? kStreamedDepth : depth);
      for (int64_t column = 0; column < packed; column += kPanel<T>) {
        slab.multiply(direct + column, workspace + column / kPanel<T> * panel_stride, kPanel<T>, 0,
                      depth);
      }
      if (beyond == 0) slab.group.finish();
    }
  }
}

template struct Product<float>;
template struct Product<double>;
template void pack_b(float*, Matrix<float>, int64_t, int64_t);
template void pack_b(double*, Matrix<double>, int64_t, int64_t);
template class Gemm<float>;
template class Gemm<double>;

}  // namespace oarlock_cpu
