// Dot products along the rows of a few-bit weight. Shifts and masks split a vector of words into
// planes of int16 pairs, and `a` is put in that order once. Each lane then has its own group's
// scale.
#include <numeric>

#include "products/few_bits.h"
#include "products/words.h"
#include "support/lane_sums.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kWidth = kLanes<int32_t>;
constexpr int kRowsAtOnce = 4;
constexpr int64_t kBlockColumns = 32;
constexpr int64_t kFetchAheadBytes = 2048;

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

// Lane `i` of the result is the dot product with row `i` of the codes. Each row has `words` of
// those, and `groups` scales.
template <int Bits, int Rows>
[[gnu::flatten]] Vec<float> dot_rows(const uint8_t* rows, int64_t words, const float* scales,
                                     int64_t groups, const int32_t* a, const Step* steps) {
  using Codes = Vec<uint16_t>;
  std::array<Vec<float>, Rows> sums;
  sums.fill(0.0F);
  uintptr_t ahead = reinterpret_cast<uintptr_t>(rows) + kFetchAheadBytes;
  for_each_vector<float>(words, [&](auto at) {
    for (size_t line = 0; line < Rows * sizeof(Words); line += 64, ahead += 64) prefetch(ahead);
    const auto lanes = load(steps->groups);
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) {
      const Codes codes =
          xsimd::bitwise_cast<uint16_t>(at.read(reinterpret_cast<const float*>(rows) + i * words));
      Words sum = load(a);
#pragma GCC unroll 8
      for (int shift = 0; shift < 16; shift += Bits) {
        Codes plane = shift > 0 ? codes >> shift : codes;
        if (shift + Bits < 16) plane &= uint16_t((1 << Bits) - 1);
        sum = Pairs::add(sum, load(a + (shift / Bits + 1) * kWidth),
                         xsimd::bitwise_cast<int32_t>(plane));
      }
      const Vec<float> scale = permuted(load(scales + steps->first_group + i * groups), lanes);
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

template <int Bits>
int32_t multiply(const OarlockCall* call, const FewBitProduct* products, int64_t count,
                 RoundedRows rounded) {
  const FewBits& format = products->weight;
  const int64_t height = products->product.rows;
  const int64_t words = format.row_bytes() / 4;
  const int64_t step_count = ceil_div(words, kWidth);
  const int64_t pitch = step_count * kStepWords<Bits>;
  const int64_t room = round_up(kBlockColumns * format.groups + kWidth, 32);
  auto* const a = scratch<int32_t>(call, height * pitch);
  auto* const steps = scratch<Step>(call, step_count);
  auto* const workspace = scratch<float>(call, room * call->num_threads + height * format.groups);
  if (a == nullptr || steps == nullptr || workspace == nullptr) return OARLOCK_MEMORY_ERROR;

  const int64_t group_words = words / format.groups;
  for (int64_t word = 0, group = 0, left = group_words; word < step_count * kWidth; ++word) {
    Step& step = steps[word / kWidth];
    if (word % kWidth == 0) step.first_group = group;
    step.groups[word % kWidth] = uint32_t(group - step.first_group);
    if (--left == 0 && group + 1 < format.groups) ++group, left = group_words;
  }
  float* const group_sums = workspace + room * call->num_threads;
  for (int64_t row = 0; row < height; ++row) {
    arrange_row<Bits>(a + row * pitch, rounded.codes + row * format.padded_width(), words);
  }
  for (int64_t i = 0; i < height * format.groups && format.zero_points != nullptr; ++i) {
    const int16_t* const group = rounded.codes + i * format.group_size;
    group_sums[i] = float(std::accumulate(group, group + format.group_size, int64_t{0}));
  }

  const auto multiply_block = [&](const FewBitProduct& block, int worker) {
    const FewBits& weight = block.weight;
    const Product<float>& product = block.product;
    float* const scales = workspace + worker * room;
    weight.read_scales(scales, product.columns * weight.groups);
    const int64_t scale_bytes = weight.groups * itemsize_of(*weight.scales);
    const auto next_scales = reinterpret_cast<uintptr_t>(weight.scales->data) +
                             weight.from(product.columns).first_group * itemsize_of(*weight.scales);
    for (int64_t at = 0; at < kBlockColumns * scale_bytes; at += 64) prefetch(next_scales + at);
    for (int64_t row = 0; row < height; ++row) {
      float dots[kBlockColumns + kWidth];
      const auto multiply_rows = [&](int64_t first, auto rows) {
        store(dots + first, dot_rows<Bits, rows()>(weight.codes + first * words * 4, words,
                                                   scales + first * weight.groups, weight.groups,
                                                   a + row * pitch, steps));
      };
      int64_t done = 0;
      for (; done + kRowsAtOnce <= product.columns; done += kRowsAtOnce)
        multiply_rows(done, std::integral_constant<int, kRowsAtOnce>());
      for (; done < product.columns; ++done) multiply_rows(done, std::integral_constant<int, 1>());
      for (int64_t i = 0; i < product.columns && weight.zero_points != nullptr; ++i) {
        dots[i] += zero_points_share(weight.from(i), scales + i * weight.groups,
                                     group_sums + row * weight.groups);
      }
      float* const output = product.output + row * product.pitch;
      for_each_vector<float>(product.columns, [&](auto at) {
        const Vec<float> results = at.read(dots) * rounded.steps[row];
        at.write(output, product.bias != nullptr ? results + at.read(product.bias) : results);
      });
    }
    product.finish();
  };
  for_each_block(call, products, count, kBlockColumns,
                 kBlockColumns * format.padded_width() * height / 2, multiply_block);
  return OARLOCK_OK;
}

}  // namespace

int32_t multiply_few_rows(const OarlockCall* call, const FewBitProduct* products, int64_t count,
                          RoundedRows a) {
  return with_bits(products->weight.bits,
                   [&](auto bits) { return multiply<bits()>(call, products, count, a); });
}

}  // namespace oarlock_cpu
