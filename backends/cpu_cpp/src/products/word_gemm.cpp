#include "products/word_gemm.h"

namespace oarlock_cpu {
namespace {

constexpr int kTileRows = kVectorRegisters == 32 ? 12 : 6;
constexpr int64_t kWidth = kLanes<int32_t>;
// Enough rows to pay for unpacking a panel, and few enough for them to stay in the L2 cache.
constexpr int64_t kBlockRows = 144;
constexpr int64_t kBlockColumns = 128;
constexpr int64_t kBlocksPerThread = 6;

template <class Dot, int Rows>
[[gnu::noinline]] void multiply_tile(int32_t* totals, const int32_t* a, int64_t depth,
                                     const WordPanel& panel) {
  const int32_t* b = panel.words;
  const float* scales = panel.scales;
  const int64_t span = scales != nullptr ? panel.span : depth;
  const int32_t* const end = a + depth;
  if (scales != nullptr) std::fill_n(totals, Rows * kWordPanel, 0);
  do {
    Words sums[2 * Rows];
#pragma GCC unroll 24
    for (int i = 0; i < 2 * Rows; ++i) sums[i] = 0;
    for (const int32_t* const stop = a + span; a != stop; ++a, b += kWordPanel) {
      const Words across[2] = {load(b), load(b + kWidth)};
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        const Words factor(a[row * depth]);
        // Else the compiler gathers the products first, and runs out of registers.
        sums[2 * row] = in_register(Dot::add(sums[2 * row], factor, across[0]));
        sums[2 * row + 1] = in_register(Dot::add(sums[2 * row + 1], factor, across[1]));
      }
    }
    if (scales == nullptr) {
#pragma GCC unroll 24
      for (int i = 0; i < 2 * Rows; ++i) store(totals + i * kWidth, sums[i]);
      return;
    }
    const Vec<float> factors[2] = {load(scales), load(scales + kWidth)};
#pragma GCC unroll 24
    for (int i = 0; i < 2 * Rows; ++i) {
      const Vec<float> so_far = as_floats(load(totals + i * kWidth));
      store(totals + i * kWidth,
            as_words(xsimd::fma(xsimd::to_float(sums[i]), factors[i % 2], so_far)));
    }
    scales += kWordPanel;
  } while (a != end);
}

template <class Dot>
void multiply_panel(int32_t* totals, const int32_t* a, int64_t rows, int64_t depth,
                    const WordPanel& panel) {
  const auto next = reinterpret_cast<uintptr_t>(panel.next);
  const int64_t share = ceil_div(panel.next_bytes, std::max<int64_t>(rows / kTileRows, 1));
  int64_t fetched = 0;
  int64_t row = 0;
  for (; row + kTileRows <= rows; row += kTileRows) {
    for (const int64_t end = std::min(fetched + share, panel.next_bytes); fetched < end;
         fetched += kLineBytes) {
      prefetch(next + fetched);
    }
    multiply_tile<Dot, kTileRows>(totals + row * kWordPanel, a + row * depth, depth, panel);
  }
  for (; row + kTileRows / 3 <= rows; row += kTileRows / 3) {
    multiply_tile<Dot, kTileRows / 3>(totals + row * kWordPanel, a + row * depth, depth, panel);
  }
  for (; row < rows; ++row) {
    multiply_tile<Dot, 1>(totals + row * kWordPanel, a + row * depth, depth, panel);
  }
}

}  // namespace

PanelLoop pairs_loop() {
#if defined(__AVX512F__)
  if (has_vnni()) return multiply_panel<VnniPairs>;
#endif
  return multiply_panel<Pairs>;
}

PanelLoop quads_loop([[maybe_unused]] bool is_narrow) {
#if defined(__AVX512F__)
  if (has_vnni()) return multiply_panel<VnniQuads>;
#endif
#if defined(__AVX2__)
  if (is_narrow) return multiply_panel<NarrowQuads>;
#endif
  return nullptr;
}

PanelLoop bfloat16_loop() {
#if defined(__AVX512F__)
  if (has_bf16()) return multiply_panel<BFloatPairs>;
#endif
  return nullptr;
}

template <class Element>
void pack_words(int32_t* panel, Matrix<Element> b, int64_t depth, int64_t columns) {
  constexpr int64_t kEach = 4 / sizeof(Element);
  int64_t done = 0;
  const bool are_words = b.row_stride == 1 && b.column_stride % kEach == 0 &&
                         reinterpret_cast<uintptr_t>(b.data) % 4 == 0;
  if (are_words && columns == kWordPanel) {
    done = depth / kEach;
    copy_tile({panel, kWordPanel, 1}, {b.data, 1, b.column_stride / kEach}, done, columns, 4);
  }
  for (; done * kEach < depth; ++done) {
    Matrix<Element> rows = b.from(done * kEach, 0);
    Element padded[kEach * kWordPanel];
    if (b.column_stride != 1 || columns < kWordPanel || (done + 1) * kEach > depth) {
      std::fill_n(padded, kEach * kWordPanel, 0);
      copy_tile({padded, kWordPanel, 1}, tile_of(rows), std::min(kEach, depth - done * kEach),
                columns, sizeof(Element));
      rows = {padded, kWordPanel, 1};
    }
    Element* __restrict target = reinterpret_cast<Element*>(panel + done * kWordPanel);
    const Element* __restrict source = rows.data;
#pragma GCC unroll 1
    for (int64_t column = 0; column < kWordPanel; ++column) {
      for (int64_t i = 0; i < kEach; ++i)
        target[column * kEach + i] = source[i * rows.row_stride + column];
    }
  }
}

template void pack_words(int32_t*, Matrix<uint8_t>, int64_t, int64_t);
template void pack_words(int32_t*, Matrix<uint16_t>, int64_t, int64_t);

WordBlocks::WordBlocks(const Product<float>& product, int threads)
    : rows_(even_step(product.rows, kBlockRows, kTileRows)), down_(ceil_div(product.rows, rows_)) {
  const int64_t wanted = ceil_div(kBlocksPerThread * threads, down_);
  columns_ = std::min(kBlockColumns, round_up(ceil_div(product.columns, wanted), kWordPanel));
  across_ = ceil_div(product.columns, columns_);
}

}  // namespace oarlock_cpu
