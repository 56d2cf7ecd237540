// `a` is rounded to int16 with one step for each row. No element of a row is more than the root of
// its length times their root mean square, so that errs far less than the weights do.
#include "products/few_bits.h"

#include <atomic>
#include <numeric>

#include "loops/conversion.h"
#include "products/word_gemm.h"
#include "support/half_vectors.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kFewRows = 4;
constexpr int64_t kFloatColumns = 2 * kPanel<float>;
// So many products of an int16 and a code, less its zero point, fit an int32.
constexpr int64_t kLongestSpan = 256;

// Returns false if the row is not finite, or so small that its step would lose digits.
bool round_row(int16_t* __restrict codes, float& step, const float* __restrict row, int64_t length,
               int64_t padded) {
  const float largest = fold_vectors<float>(
      0, length, 0, [=](auto at) { return xsimd::abs(at.read(row)); },
      [](auto x, auto y) { return maximum(x, y); });
  if (!(largest < kInfinity<float>) || (largest > 0 && largest < 1e-30F)) return false;
  step = largest / INT16_MAX;
  const float factor = largest > 0 ? INT16_MAX / largest : 0;
  for (int64_t k = 0; k < length; ++k) codes[k] = int16_t(rounded(row[k] * factor));
  std::fill(codes + length, codes + padded, 0);
  return true;
}

// Unpacks rows of words into rows of int16 pairs, less the zero point of each column.
template <int Bits>
void unpack_pairs(int32_t* pairs, const int32_t* words, int64_t count, const int32_t* zeros) {
  constexpr int kPairs = 16 / Bits;
  constexpr int kMask = (1 << Bits) - 1;
  for (int64_t half = 0; half < kWordPanel; half += kLanes<int32_t>) {
    const auto zero = xsimd::bitwise_cast<int16_t>(load(zeros + half) | load(zeros + half) << 16);
    for (int64_t row = 0; row < count; ++row) {
      const Words codes = load(words + row * kWordPanel + half);
#pragma GCC unroll 8
      for (int pair = 0; pair < kPairs; ++pair) {
        const Words both = codes >> (2 * Bits * pair);
        const Words apart = (both & kMask) | ((both << (16 - Bits)) & (kMask << 16));
        store(pairs + (row * kPairs + pair) * kWordPanel + half,
              xsimd::bitwise_cast<int32_t>(xsimd::bitwise_cast<int16_t>(apart) - zero));
      }
    }
  }
}

int32_t multiply_in_panels(const OarlockCall* call, const FewBitProduct& given, RoundedRows a) {
  const FewBits& whole = given.weight;
  const int64_t depth = whole.padded_width() / 2;
  const int64_t words = whole.row_bytes() / 4;
  const int64_t span = std::gcd(whole.group_size, kLongestSpan);
  const int64_t spans = whole.padded_width() / span;
  const auto unpack = with_bits(whole.bits, [](auto bits) { return unpack_pairs<bits()>; });
  const auto panel_at = [&](int64_t column, int32_t* pairs) {
    const FewBits weight = whole.from(column);
    const int64_t width = std::min(kWordPanel, weight.rows);
    int32_t* const packed = pairs + depth * kWordPanel;
    auto* const scales = reinterpret_cast<float*>(packed + words * kWordPanel);
    float* const stored = scales + spans * kWordPanel;
    pack_words<uint8_t>(packed, {weight.codes, 1, weight.row_bytes()}, weight.row_bytes(), width);
    weight.read_scales(stored, width * weight.groups);
    std::fill(stored + width * weight.groups, stored + kWordPanel * weight.groups, 0);
    int32_t zeros[kWordPanel];
    std::fill_n(zeros, kWordPanel, weight.middle());
    const int64_t spans_each = spans / weight.groups;
    const int64_t words_each = words / weight.groups;
    for (int64_t group = 0; group < weight.groups; ++group) {
      for (int64_t i = 0; i < width && weight.zero_points != nullptr; ++i)
        zeros[i] = weight.zero_point(i * weight.groups + group);
      unpack(pairs + group * weight.group_size / 2 * kWordPanel,
             packed + group * words_each * kWordPanel, words_each, zeros);
    }
    for (int64_t i = 0; i < spans_each; ++i) {
      copy_tile({scales + i * kWordPanel, spans_each * kWordPanel, 1}, {stored, 1, weight.groups},
                weight.groups, kWordPanel, sizeof(float));
    }
    return WordPanel{pairs, scales, span / 2, weight.from(width).codes,
                     kWordPanel * weight.row_bytes()};
  };
  const auto results_at = [&](int64_t /*column*/, auto /*at*/) {
    return [steps = a.steps](int64_t row, Words totals) { return as_floats(totals) * steps[row]; };
  };
  return multiply_words(call, given.product, pairs_loop(),
                        reinterpret_cast<const int32_t*>(a.codes), depth,
                        (depth + words + spans + whole.groups) * kWordPanel, panel_at, results_at);
}

// Dequantizes a block at a time.
int32_t multiply_as_floats(const OarlockCall* call, const FewBitProduct* products, int64_t count) {
  const int64_t width = products->weight.padded_width();
  const auto with_floats = [&](Product<float> product, const float* floats) {
    product.b = {floats, 1, width};
    return product;
  };
  Product<float> example = with_floats(products->product, nullptr);
  int64_t size = 0;
  for (example.columns = 1; example.columns <= kFloatColumns; ++example.columns) {
    size = std::max(size, Gemm<float>(example, 1).workspace_size());
  }
  size += kFloatColumns * width;
  auto* const workspace = scratch<float>(call, size * call->num_threads);
  if (workspace == nullptr) return OARLOCK_MEMORY_ERROR;
  const auto multiply = [&](const FewBitProduct& given, int64_t block, int worker) {
    float* const floats = workspace + worker * size;
    const int64_t first = block * kFloatColumns;
    const Product<float> product =
        with_floats(given.product.part(0, example.rows, first, kFloatColumns), floats);
    given.weight.from(first).dequantize(floats, product.columns);
    Gemm<float>(product, 1).multiply(product, floats + kFloatColumns * width);
  };
  for_each_block(call, products, count, kFloatColumns, work_of(example), multiply);
  return OARLOCK_OK;
}

template <int Bits>
void dequantize_group(float* target, const uint8_t* codes, int64_t size, int zero, float scale) {
  // Each lane shifts its own code out of a word. A group is a whole number of these vectors.
  constexpr int64_t kStep = std::min<int64_t>(kLanes<float>, 8);
  using Lanes = xsimd::make_sized_batch_t<int32_t, kStep>;
  static constexpr int32_t kPositions[] = {0, 1, 2, 3, 4, 5, 6, 7};
  const Lanes shifts = Lanes::load_unaligned(kPositions) * Bits;
  for (int64_t k = 0; k < size; k += kStep) {
    int32_t words[2] = {};
    std::memcpy(words, codes + k * Bits / 8, kStep * Bits / 8);
    Lanes spread(words[0]);
    if constexpr (kStep * Bits > 32) spread = xsimd::select(shifts < 32, spread, Lanes(words[1]));
    const Lanes steps = ((spread >> (shifts & 31)) & ((1 << Bits) - 1)) - zero;
    (xsimd::to_float(steps) * scale).store_unaligned(target + k);
  }
}

}  // namespace

void FewBits::read_scales(float* target, int64_t count, int64_t skipped) const {
  const int64_t first = first_group + skipped;
  const int64_t bytes = count * itemsize_of(*scales);
  const auto next =
      reinterpret_cast<uintptr_t>(scales->data) + (first + count) * itemsize_of(*scales);
  for (int64_t at = 0; at < bytes; at += kLineBytes) prefetch(next + at);
  if (is_same_dtype(scales->dtype, kDType<BFloat16>)) {
    widen_row(target, data_of<BFloat16>(scales) + first, count);
  } else if (is_same_dtype(scales->dtype, kDType<Float16>)) {
    widen_row(target, data_of<Float16>(scales) + first, count);
  } else if (is_same_dtype(scales->dtype, kDType<float>)) {
    std::copy_n(data_of<float>(scales) + first, count, target);
  } else {
    std::copy_n(data_of<double>(scales) + first, count, target);
  }
}

void FewBits::dequantize(float* target, int64_t count) const {
  constexpr int64_t kAtOnce = 256;
  with_bits(bits, [&](auto known_bits) {
    for (int64_t first = 0; first < count * groups; first += kAtOnce) {
      float factors[kAtOnce];
      const int64_t length = std::min(kAtOnce, count * groups - first);
      read_scales(factors, length, first);
      for (int64_t group = first; group < first + length; ++group) {
        dequantize_group<known_bits()>(target + group * group_size,
                                       codes + group * group_size * known_bits() / 8, group_size,
                                       zero_point(group), factors[group - first]);
      }
    }
  });
}

int32_t multiply_few_bits(const OarlockCall* call, const FewBitProduct* products, int64_t count,
                          bool rounds_a) {
  const Product<float>& first = products->product;
  if (!rounds_a || first.depth == 0) return multiply_as_floats(call, products, count);
  const int64_t padded = products->weight.padded_width();
  auto* const steps = scratch<float>(call, round_up(first.rows, 16) + first.rows * padded / 2);
  if (steps == nullptr) return OARLOCK_MEMORY_ERROR;
  auto* const codes = reinterpret_cast<int16_t*>(steps + round_up(first.rows, 16));
  std::atomic<bool> is_rounded = true;
  parallel_each(call, first.rows, 2 * first.depth, [&](int64_t row, int /*worker*/) {
    if (!round_row(codes + row * padded, steps[row], first.a.at(row, 0), first.depth, padded))
      is_rounded = false;
  });
  if (!is_rounded) return multiply_as_floats(call, products, count);
  if (first.rows <= kFewRows) return multiply_few_rows(call, products, count, {codes, steps});
  int32_t status = OARLOCK_OK;
  for (int64_t i = 0; i < count && status == OARLOCK_OK; ++i) {
    status = multiply_in_panels(call, products[i], {codes, steps});
  }
  return status;
}

}  // namespace oarlock_cpu
