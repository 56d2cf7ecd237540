#include "images/outliers.h"

#include <atomic>

namespace oarlock_cpu {
namespace {

// Ratios that trained networks seldom reach, and at which a result keeps about four digits.
constexpr float kPixelRatio = 32;
constexpr float kTapRatio = 256;
constexpr float kWeightRatio = 2048;
constexpr int64_t kSpan = 3;
constexpr int64_t kTaps = kSpan * kSpan;

constexpr auto kLarger = [](auto a, auto b) { return xsimd::max(a, b); };
constexpr auto kSmaller = [](auto a, auto b) { return xsimd::min(a, b); };

// Zeros count for nothing here: they are exact, and pruned filters are full of them.
bool is_uneven(const float* filter, int64_t channels) {
  // Nine vectors hold whole channels, so each of their lanes keeps to one tap.
  constexpr int64_t kRun = kTaps * kLanes<float>;
  const int64_t size = channels * kTaps;
  float lanes[kRun] = {};
  for (int64_t start = 0; start < size; start += kRun) {
    for_each_vector<float>(std::min(kRun, size - start), [&](auto at) {
      at.write(lanes, kLarger(at.read(lanes), xsimd::abs(at.read(filter + start))));
    });
  }
  float taps[kTaps] = {};
  for (int64_t i = 0; i < kRun; ++i) taps[i % kTaps] = std::max(taps[i % kTaps], lanes[i]);
  const float peak = *std::max_element(taps, taps + kTaps);
  const auto is_dwarfed = [peak](float tap) { return tap > 0 && tap < peak / kTapRatio; };
  const auto count_above = [=](float bound) {
    return sum_vectors<float>(size, [=](auto at) {
      return xsimd::select(xsimd::abs(at.read(filter)) > bound, Vec<float>(1), Vec<float>(0));
    });
  };
  if (std::any_of(taps, taps + kTaps, is_dwarfed)) return true;
  const double large = count_above(peak / kWeightRatio);
  return 8 * large < double(size) && 8 * large < count_above(0);
}

// `taps` has room for a filter.
void find_channel_sizes(float* sizes, const float* filters, const Convolution& shape, float* taps) {
  const int64_t size = shape.channels * kTaps;
  std::fill_n(taps, size, 0.0F);
  for (int64_t i = 0; i < shape.filters; ++i, filters += size) {
    for_each_vector<float>(size, [=](auto at) {
      at.write(taps, kLarger(at.read(taps), xsimd::abs(at.read(filters))));
    });
  }
  for (int64_t i = 0; i < shape.channels; ++i) {
    sizes[i] = *std::max_element(taps + i * kTaps, taps + (i + 1) * kTaps);
  }
}

}  // namespace

WeightSizes measure_weights(const OarlockCall* call, const Convolution& shape) {
  const float* const weight = data_of<float>(call->inputs[1]);
  const int64_t size = shape.channels * kTaps;
  const int64_t count = shape.groups * shape.channels;
  float* const spare = scratch<float>(call, size + count + 1);
  if (spare == nullptr) return {nullptr, false};
  // The sizes, and then 1 if there are outliers.
  const auto find = [&](float* answer) {
    for (int64_t group = 0; group < shape.groups; ++group) {
      find_channel_sizes(answer + group * shape.channels, weight + group * shape.filters * size,
                         shape, spare);
    }
    std::atomic<bool> is_found{false};
    parallel_each(call, shape.groups * shape.filters, size, [&](int64_t filter, int /*worker*/) {
      if (is_uneven(weight + filter * size, shape.channels)) is_found = true;
    });
    answer[count] = is_found ? 1 : 0;
  };
  const float* answer = kept<float>(call, 1, Tag("sizes", shape).text, count + 1, find);
  if (answer == nullptr) {
    find(spare + size);
    answer = spare + size;
  }
  return {answer, answer[count] != 0};
}

RowsRead::RowsRead(const Slide& down, Band band)
    : top(std::max<int64_t>(band.row - down.before, 0)),
      bottom(std::min(band.row + band.rows + kSpan - 1 - down.before, down.length)) {}

bool has_outlying_pixels(const float* planes, const float* weights, const Convolution& shape,
                         Band band, int64_t tile, float* sizes) {
  const int64_t width = shape.across.length;
  const int64_t plane = shape.down.length * width;
  const RowsRead rows(shape.down, band);
  const int64_t count = (rows.bottom - rows.top) * width;

  // A pixel's size is that of its largest term. Four channels at a time save loads and stores.
  std::fill_n(sizes, count, 0.0F);
  for (int64_t next = 0; next < shape.channels; next += 4) {
    const int64_t channel = std::min(next, shape.channels - 4);
    const float* const first = planes + channel * plane + rows.top * width;
    const Vec<float> factors[] = {weights[channel], weights[channel + 1], weights[channel + 2],
                                  weights[channel + 3]};
    for_each_vector<float>(count, [=](auto at) {
      const auto size = [&](int i) { return xsimd::abs(at.read(first + i * plane) * factors[i]); };
      const Vec<float> largest = kLarger(kLarger(size(0), size(1)), kLarger(size(2), size(3)));
      at.write(sizes, kLarger(at.read(sizes), largest));
    });
  }
  return has_outlying_sizes(sizes, shape, band, tile);
}

bool has_outlying_sizes(const float* sizes, const Convolution& shape, Band band, int64_t tile) {
  const int64_t width = shape.across.length;
  const RowsRead rows(shape.down, band);
  const int64_t top = rows.top;
  const int64_t bottom = rows.bottom;
  const int64_t count = (bottom - top) * width;
  const auto read = [sizes](auto at) { return at.read(sizes); };
  if (fold_vectors<float>(0, count, 0, read, kLarger) / kPixelRatio <=
      fold_vectors<float>(0, count, kInfinity<float>, read, kSmaller)) {
    return false;
  }

  const auto window_size = [&](int64_t row, int64_t column) {
    row -= shape.down.before;
    column -= shape.across.before;
    float size = 0;
    for (int64_t i = std::max(row, top); i < std::min(row + kSpan, bottom); ++i) {
      for (int64_t j = std::max<int64_t>(column, 0); j < std::min(column + kSpan, width); ++j) {
        size = std::max(size, sizes[(i - top) * width + j]);
      }
    }
    return size;
  };
  const int64_t end = band.row + band.rows;
  for (int64_t row = band.row; row < end; row += tile) {
    for (int64_t column = 0; column < shape.across.windows; column += tile) {
      float least = kInfinity<float>;
      float most = 0;
      for (int64_t i = row; i < std::min(row + tile, end); ++i) {
        for (int64_t j = column; j < std::min(column + tile, shape.across.windows); ++j) {
          const float size = window_size(i, j);
          least = std::min(least, size);
          most = std::max(most, size);
        }
      }
      if (most / kPixelRatio > least) return true;
    }
  }
  return false;
}

}  // namespace oarlock_cpu
