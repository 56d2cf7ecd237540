// `x` is read as uint8 and the weight as int8, by moving either and its zero point by 128. The zero
// points are then allowed for afterwards, from the sums of the rows and of the columns.
#include "products/integers.h"

#include <atomic>

#include "products/operands.h"
#include "products/word_gemm.h"
#include "support/packing.h"

namespace oarlock_cpu {
namespace {

constexpr int32_t kSignBits = int32_t(0x80808080);

bool is_signed(const OarlockTensor& x) { return x.dtype.code == OARLOCK_TYPE_INT; }

// A packed weight is a line that says whether it is narrow, and then each panel's column sums and
// words.
class PackedWeight {
 public:
  explicit PackedWeight(const OarlockTensor& weight)
      : weight_(weight), words_(ceil_div(weight.shape[0], 4)) {}

  // False if there is no memory.
  bool fetch(const OarlockCall* call) {
    const int64_t panels = ceil_div(weight_.shape[1], kWordPanel);
    const auto fill = [&](int32_t* packed) {
      std::atomic<bool> is_narrow = true;
      parallel_each(call, panels, 4 * panel_size(), [&](int64_t panel, int /*worker*/) {
        if (!pack(packed + offset_of(panel * kWordPanel), panel * kWordPanel)) is_narrow = false;
      });
      *packed = int32_t(is_narrow.load());
    };
    const int64_t size = offset_of(panels * kWordPanel);
    const bool by_rows = weight_.strides[1] < weight_.strides[0];
    packed_ = kept_alone<int32_t>(call, 1, by_rows ? "words of rows" : "words of columns", size,
                                  fill, unpack);
    if (packed_ != nullptr) return true;
    auto* const copy = restore(call, 1) ? scratch<int32_t>(call, size) : nullptr;
    if (copy != nullptr) fill(copy);
    packed_ = copy;
    return copy != nullptr;
  }

  bool is_narrow() const { return *packed_ != 0; }
  int64_t words() const { return words_; }
  int64_t panel_size() const { return (words_ + 1) * kWordPanel; }
  const int32_t* sums_at(int64_t column) const { return packed_ + offset_of(column); }

 private:
  int64_t offset_of(int64_t column) const { return 16 + column / kWordPanel * panel_size(); }

  static void unpack(const OarlockTensor* weight, const void* form) {
    const PackedWeight layout(*weight);
    const uint8_t flip = is_signed(*weight) ? 0 : 0x80;
    for (int64_t column = 0; column < weight->shape[1]; ++column) {
      const int32_t* const words = static_cast<const int32_t*>(form) + layout.offset_of(column) +
                                   kWordPanel + column % kWordPanel;
      for (int64_t row = 0; row < weight->shape[0]; ++row) {
        data_of<uint8_t>(weight)[row * weight->strides[0] + column * weight->strides[1]] =
            uint8_t(words[row / 4 * kWordPanel] >> (8 * (row % 4))) ^ flip;
      }
    }
  }

  // Returns whether the panel is narrow.
  bool pack(int32_t* sums, int64_t column) const {
    const int64_t depth = weight_.shape[0];
    const int64_t width = std::min(kWordPanel, weight_.shape[1] - column);
    if (depth > 0)
      pack_words(sums + kWordPanel, matrix_of<uint8_t>(weight_).from(0, column), depth, width);
    Words largest(0);
    for (int64_t half = 0; half < kWordPanel; half += kLanes<int32_t>) {
      const auto exists = xsimd::batch_bool_cast<int32_t>(
          first_lanes<float>(std::clamp<int64_t>(width - half, 0, kLanes<float>)));
      const Words flips =
          xsimd::select(exists, Words(is_signed(weight_) ? 0 : kSignBits), Words(0));
      Words total(0);
      for (int64_t row = 0; row < words_; ++row) {
        int32_t* const at = sums + (row + 1) * kWordPanel + half;
        const int64_t padding = std::max<int64_t>(4 * (row + 1) - depth, 0);
        const Words word = load(at) ^ (flips & int32_t(UINT32_MAX >> (8 * padding)));
        store(at, word);
        for (const Words code : {word << 24 >> 24, word << 16 >> 24, word << 8 >> 24, word >> 24}) {
          total += code;
          largest = xsimd::max(largest, xsimd::abs(code));
        }
      }
      store(sums + half, total);
    }
    return xsimd::all(largest <= 64);
  }

  const OarlockTensor& weight_;
  int64_t words_;
  const int32_t* packed_ = nullptr;
};

// Widens rows of four int8 to two rows of int16 pairs each.
void unpack_signed_pairs(int32_t* pairs, const int32_t* words, int64_t count) {
  for (int64_t at = 0; at < count * kWordPanel; at += kLanes<int32_t>) {
    const auto codes = xsimd::bitwise_cast<int16_t>(load(words + at));
    const Words even = xsimd::bitwise_cast<int32_t>(codes << 8 >> 8);
    const Words odd = xsimd::bitwise_cast<int32_t>(codes >> 8);
    int32_t* const target = pairs + 2 * at - at % kWordPanel;
    store(target, (even & 0xffff) | (odd << 16));
    store(target + kWordPanel, ((even >> 16) & 0xffff) | (odd & ~0xffff));
  }
}

// Copies a row as uint8 or int16, with zeros up to `padded`, and returns its sum.
template <class Element>
int32_t copy_row(void* target, const uint8_t* __restrict source, int64_t depth, int64_t padded,
                 uint8_t flip) {
  auto* __restrict row = static_cast<Element*>(target);
  int32_t sum = 0;
  for (int64_t k = 0; k < depth; ++k) sum += row[k] = source[k] ^ flip;
  std::fill(row + depth, row + padded, 0);
  return sum;
}

// The entry for a column, of a tensor that is 0-D or a row.
template <class T>
T entry_of(const OarlockTensor& x, int64_t column) {
  return data_of<T>(&x)[x.ndim == 0 ? 0 : column * x.strides[0]];
}

}  // namespace

int32_t multiply_integers(const OarlockCall* call, const Product<float>& product,
                          const OarlockTensor* scale) {
  const OarlockTensor& x = *call->inputs[0];
  const OarlockTensor& weight = *call->inputs[1];
  const auto zero_of = [](const OarlockTensor* zero_point, int64_t column, uint8_t flip) {
    return uint8_t((zero_point != nullptr ? entry_of<uint8_t>(*zero_point, column) : 0) ^ flip);
  };
  PackedWeight packed(weight);
  if (!packed.fetch(call)) return OARLOCK_MEMORY_ERROR;
  const PanelLoop quads = quads_loop(packed.is_narrow());
  const int64_t depth = packed.words() * (quads != nullptr ? 1 : 2);
  const int64_t columns = round_up(product.columns, kWordPanel);

  const auto* const codes = in_order<uint8_t>(call, x);
  auto* const a = scratch<int32_t>(call, product.rows * (depth + 1) + 2 * columns);
  if (a == nullptr || (codes == nullptr && product.depth > 0)) return OARLOCK_MEMORY_ERROR;
  int32_t* const row_sums = a + product.rows * depth;  // Less the zero point's share.
  int32_t* const weight_zeros = row_sums + product.rows;
  auto* const scales = reinterpret_cast<float*>(weight_zeros + columns);
  const uint8_t flip = is_signed(x) ? 0x80 : 0;
  const int32_t zero = zero_of(call->inputs[2], 0, flip);
  const auto copy = quads != nullptr ? copy_row<uint8_t> : copy_row<int16_t>;
  parallel_each(call, product.rows, product.depth / 2, [&](int64_t row, int /*worker*/) {
    row_sums[row] = copy(a + row * depth, codes + row * product.depth, product.depth,
                         4 * packed.words(), flip) -
                    int32_t(product.depth) * zero;
  });
  std::fill_n(weight_zeros, 2 * columns, 0);
  for (int64_t column = 0; column < product.columns; ++column) {
    weight_zeros[column] = int8_t(zero_of(call->inputs[3], column, is_signed(weight) ? 0 : 0x80));
    if (scale != nullptr) scales[column] = entry_of<float>(*scale, column);
  }

  const auto panel_at = [&](int64_t column, int32_t* room) {
    const int32_t* words = packed.sums_at(column) + kWordPanel;
    const int32_t* const next = packed.sums_at(column) + packed.panel_size();
    if (quads == nullptr) {
      unpack_signed_pairs(room, words, packed.words());
      words = room;
    }
    return WordPanel{words, nullptr, 0, next, packed.panel_size() * 4};
  };
  const auto results_at = [&](int64_t column, auto at) {
    return [row_sums, is_scaled = scale != nullptr,
            offsets = load(packed.sums_at(column) + at.offset) * zero,
            zeros = load(weight_zeros + column + at.offset),
            factors = load(scales + column + at.offset)](int64_t row, Words totals) {
      const Words sums = totals - offsets - zeros * row_sums[row];
      return is_scaled ? xsimd::to_float(sums) * factors : as_floats(sums);
    };
  };
  return multiply_words(call, product, quads != nullptr ? quads : pairs_loop(), a, depth,
                        quads != nullptr ? 0 : depth * kWordPanel, panel_at, results_at);
}

}  // namespace oarlock_cpu
