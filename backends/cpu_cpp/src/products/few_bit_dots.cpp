// Dot products along the rows of a few-bit weight. Shifts and masks split a vector of words into
// planes of int16 pairs, and `a` is put in that order once. Each lane then has its own group's
// scale.
#include <numeric>

#include "loops/thin_products.h"
#include "products/few_bits.h"
#include "products/words.h"
#include "support/lane_sums.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kWidth = kLanes<int32_t>;
// Memory is a third faster along several streams that are far apart than along one. So the rows of
// a weight are cut into that many stretches, and each task goes on a little further in all of them.
constexpr int kStreams = 4;
constexpr int64_t kTaskColumns = 8;
constexpr int64_t kFetchAheadBytes = 640;

// For each vector of words along a row of the weight.
struct Step {
  uint32_t groups[kWidth];  // Each lane's, counted from `first_group`.
  int64_t first_group;
};

// A row of `a` has, for each step, what takes the middle code away and then the planes.
template <int Bits>
constexpr int64_t kStepWords = (1 + 16 / Bits) * kWidth;

template <int Bits>
void arrange_row(int32_t* target, const int16_t* codes, int64_t words) {
  constexpr int kPlanes = 16 / Bits;
  for (int64_t first = 0; first < words; first += kWidth, target += kStepWords<Bits>) {
    int16_t padded[kWidth * 2 * kPlanes] = {};
    std::copy_n(codes + first * 2 * kPlanes, std::min(kWidth, words - first) * 2 * kPlanes, padded);
    Words total(0);
    for (int plane = 0; plane < kPlanes; ++plane) {
      int32_t* const pairs = target + (plane + 1) * kWidth;
      for (int lane = 0; lane < kWidth; ++lane) {
        const int16_t* const word = padded + lane * 2 * kPlanes;
        pairs[lane] = int32_t(uint16_t(word[plane]) | uint32_t(word[plane + kPlanes]) << 16);
      }
      total = Pairs::add(total, load(pairs), Words(0x10001));
    }
    store(target, Words(0) - total * (1 << (Bits - 1)));
  }
}

// xsimd's own takes several steps with AVX2.
Vec<float> permuted(Vec<float> values, Vec<uint32_t> lanes) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return _mm256_permutevar8x32_ps(values, lanes);
#else
  return xsimd::swizzle(values, lanes);
#endif
}

// Lane `i` of the result is the dot product with the row of `words` that is `i` pitches on.
template <int Bits, int Rows>
[[gnu::flatten]] Vec<float> dot_rows(const float* codes, int64_t pitch, int64_t words,
                                     const float* scales, int64_t scales_pitch, const int32_t* a,
                                     const Step* steps) {
  using Codes = Vec<uint16_t>;
  std::array<Vec<float>, Rows> sums;
  sums.fill(0.0F);
  for_each_vector<float>(words, [&](auto at) {
    const auto lanes = load(steps->groups);
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) {
      const float* const row = codes + i * pitch;
      prefetch(reinterpret_cast<uintptr_t>(row + at.offset) + kFetchAheadBytes);
      const auto packed = xsimd::bitwise_cast<uint16_t>(in_register(at.read(row)));
      Words sum = load(a);
#pragma GCC unroll 8
      for (int shift = 0; shift < 16; shift += Bits) {
        Codes plane = shift > 0 ? packed >> shift : packed;
        if (shift + Bits < 16) plane &= uint16_t((1 << Bits) - 1);
        sum = Pairs::add(sum, load(a + (shift / Bits + 1) * kWidth),
                         xsimd::bitwise_cast<int32_t>(plane));
      }
      const Vec<float> scale =
          permuted(load(scales + i * scales_pitch + steps->first_group), lanes);
      sums[i] = xsimd::fma(xsimd::to_float(sum), scale, sums[i]);
    }
    a += kStepWords<Bits>;
    ++steps;
  });
  return lane_sums<float, Rows>(sums);
}

// What the zero points of a row add, where they differ from the middle code.
float zero_points_share(const FewBits& row, const float* scales, const float* group_sums) {
  float total = 0;
  for (int64_t group = 0; group < row.groups; ++group) {
    total += scales[group] * (float(row.middle() - row.zero_point(group)) * group_sums[group]);
  }
  return total;
}

// The rows of `a`, ready for any weight of one format.
template <int Bits>
class Dots {
 public:
  // False if there is no memory.
  bool prepare(const OarlockCall* call, const FewBits& format, int64_t height,
               RoundedRows rounded) {
    words_ = format.row_bytes() / 4;
    const int64_t step_count = ceil_div(words_, kWidth);
    pitch_ = step_count * kStepWords<Bits>;
    row_steps_ = rounded.steps;
    a_ = scratch<int32_t>(call, height * (pitch_ + format.groups));
    steps_ = scratch<Step>(call, step_count);
    if (a_ == nullptr || steps_ == nullptr) return false;
    const int64_t group_words = words_ / format.groups;
    for (int64_t word = 0, group = 0, left = group_words; word < step_count * kWidth; ++word) {
      Step& step = steps_[word / kWidth];
      if (word % kWidth == 0) step.first_group = group;
      step.groups[word % kWidth] = uint32_t(group - step.first_group);
      if (--left == 0 && group + 1 < format.groups) ++group, left = group_words;
    }
    for (int64_t row = 0; row < height; ++row) {
      arrange_row<Bits>(a_ + row * pitch_, rounded.codes + row * format.padded_width(), words_);
    }
    group_sums_ = reinterpret_cast<float*>(a_ + height * pitch_);
    for (int64_t i = 0; i < height * format.groups && format.zero_points != nullptr; ++i) {
      const int16_t* const group = rounded.codes + i * format.group_size;
      group_sums_[i] = float(std::accumulate(group, group + format.group_size, int64_t{0}));
    }
    return true;
  }

  // Computes `count` columns from `first` on, and those that are each multiple of `spacing`
  // further. `scales` is room for theirs.
  template <int Streams>
  void multiply(const FewBitProduct& given, int64_t first, int64_t count, int64_t spacing,
                float* scales) const {
    const FewBits& weight = given.weight;
    const Product<float>& product = given.product;
    const int64_t groups = weight.groups;
    for (int64_t i = 0; i < Streams; ++i) {
      weight.read_scales(scales + i * count * groups, count * groups,
                         (first + i * spacing) * groups);
    }
    for (int64_t row = 0; row < product.rows; ++row) {
      float dots[kTaskColumns * Streams + kWidth];
      for (int64_t j = 0; j < count; ++j) {
        const auto* const codes =
            reinterpret_cast<const float*>(weight.codes) + (first + j) * words_;
        store(dots + j * Streams,
              dot_rows<Bits, Streams>(codes, spacing * words_, words_, scales + j * groups,
                                      count * groups, a_ + row * pitch_, steps_));
      }
      for (int64_t i = 0; i < Streams; ++i) {
        const int64_t column = first + i * spacing;
        for (int64_t j = 0; j < count && weight.zero_points != nullptr; ++j) {
          dots[j * Streams + i] +=
              zero_points_share(weight.from(column + j), scales + (i * count + j) * groups,
                                group_sums_ + row * groups);
        }
        float* const output = product.output + row * product.pitch + column;
        for (int64_t j = 0; j < count; ++j) output[j] = dots[j * Streams + i] * row_steps_[row];
        if (product.bias != nullptr) add_row(output, product.bias + column, count);
      }
    }
  }

 private:
  int64_t words_;
  int64_t pitch_;
  int32_t* a_;
  Step* steps_;
  float* group_sums_;
  const float* row_steps_;
};

template <int Bits>
int32_t multiply(const OarlockCall* call, const FewBitProduct* products, int64_t count,
                 RoundedRows rounded) {
  const FewBits& format = products->weight;
  const int64_t height = products->product.rows;
  const int64_t room = round_up(kStreams * kTaskColumns * format.groups + kWidth, 32);
  auto* const workspace = scratch<float>(call, room * call->num_threads);
  Dots<Bits> dots;
  if (workspace == nullptr || !dots.prepare(call, format, height, rounded))
    return OARLOCK_MEMORY_ERROR;
  const auto multiply_block = [&](const FewBitProduct& given, int64_t block, int worker) {
    const int64_t columns = given.product.columns;
    const int64_t spacing = columns / kStreams;
    const int64_t first = block * kTaskColumns;
    float* const scales = workspace + worker * room;
    if (first < spacing) {
      dots.template multiply<kStreams>(given, first, std::min(kTaskColumns, spacing - first),
                                       spacing, scales);
    }
    if (block == 0 && columns % kStreams != 0) {
      dots.template multiply<1>(given, kStreams * spacing, columns % kStreams, 0, scales);
    }
  };
  constexpr int64_t kBlockColumns = kStreams * kTaskColumns;
  for_each_block(call, products, count, kBlockColumns,
                 kBlockColumns * format.padded_width() * height / 2, multiply_block);
  for (int64_t i = 0; i < count; ++i) products[i].product.finish();
  return OARLOCK_OK;
}

}  // namespace

int32_t multiply_few_rows(const OarlockCall* call, const FewBitProduct* products, int64_t count,
                          RoundedRows a) {
  return with_bits(products->weight.bits,
                   [&](auto bits) { return multiply<bits()>(call, products, count, a); });
}

}  // namespace oarlock_cpu
