// The blocked product of words, which integers, few-bit weights and bfloat16 share. Each kind
// supplies its panels of `b`, and turns the totals into results.
#pragma once

#include "loops/gemm.h"
#include "products/words.h"

namespace oarlock_cpu {

// A panel has a row of this many words for each word of a row of `a`.
inline constexpr int64_t kWordPanel = kPanel<float>;

struct WordPanel {
  const int32_t* words;
  // If given, a row of scales for each span of words. The totals are then floats: the sums over
  // each span, times their scales.
  const float* scales = nullptr;
  int64_t span = 0;
  // What the next panel will read, which is fetched meanwhile.
  const void* next = nullptr;
  int64_t next_bytes = 0;
};

// Writes a row of kWordPanel totals for each of the contiguous rows of `a`, which are `depth`
// words.
using PanelLoop = void (*)(int32_t* totals, const int32_t* a, int64_t rows, int64_t depth,
                           const WordPanel& panel);

PanelLoop pairs_loop();
// These are null if this processor has none. Narrow weights are from -64 to 64.
PanelLoop quads_loop(bool is_narrow);
PanelLoop bfloat16_loop();

// Makes a panel of up to kWordPanel columns of `b`, padded with zeros. For 8 or 16 bits.
template <class Element>
void pack_words(int32_t* panel, Matrix<Element> b, int64_t depth, int64_t columns);

// How a product of words is cut into blocks of its output, for threads to share.
class WordBlocks {
 public:
  WordBlocks(const Product<float>& product, int threads);

  int64_t count() const { return down_ * across_; }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t row_of(int64_t block) const { return block / across_ * rows_; }
  int64_t column_of(int64_t block) const { return block % across_ * columns_; }

 private:
  int64_t rows_;
  int64_t columns_;
  int64_t down_;
  int64_t across_;
};

// Computes the output of `product`, whose own operands are not read. `a` has `depth` words a row.
// `panel_at(column, room)` gives a WordPanel, and may fill `room` words with it.
// `results_at(column, at)` gives, for the vector at a position from that column, a function from a
// row's number and its totals to its results before the bias.
template <class PanelAt, class ResultsAt>
int32_t multiply_words(const OarlockCall* call, const Product<float>& product, PanelLoop loop,
                       const int32_t* a, int64_t depth, int64_t room, PanelAt panel_at,
                       ResultsAt results_at) {
  const WordBlocks blocks(product, call->num_threads);
  const int64_t size = round_up(blocks.rows() * kWordPanel + room, 64);
  auto* const workspace = scratch<int32_t>(call, size * call->num_threads);
  if (workspace == nullptr) return OARLOCK_MEMORY_ERROR;
  const int64_t work = work_of(product) / 2 / blocks.count();
  parallel_each(call, blocks.count(), work, [&](int64_t block, int worker) {
    int32_t* const totals = workspace + worker * size;
    const int64_t top = blocks.row_of(block);
    const int64_t left = blocks.column_of(block);
    const Product<float> part = product.part(top, blocks.rows(), left, blocks.columns());
    for (int64_t column = 0; column < part.columns; column += kWordPanel) {
      loop(totals, a + top * depth, part.rows, depth,
           panel_at(left + column, totals + blocks.rows() * kWordPanel));
      for_each_vector<float>(std::min(kWordPanel, part.columns - column), [&, part](auto at) {
        const auto results_of = results_at(left + column, at);
        const Vec<float> bias = part.bias != nullptr ? at.read(part.bias + column) : 0.0F;
        for (int64_t row = 0; row < part.rows; ++row) {
          Vec<float> results = results_of(top + row, load(totals + row * kWordPanel + at.offset));
          if (part.bias != nullptr) results += bias;
          at.write(part.output + row * part.pitch + column, results);
        }
      });
    }
    part.finish();
  });
  return OARLOCK_OK;
}

}  // namespace oarlock_cpu
