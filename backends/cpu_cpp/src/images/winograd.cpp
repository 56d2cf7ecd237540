// Winograd's F(4x4, 3x3): a tile of 4 by 4 results takes 36 products for each channel and filter,
// in place of 144. Polynomials are evaluated at 0, A, -A, B, -B and infinity, multiplied, and
// rebuilt.
#include <atomic>

#include "images/bands.h"
#include "images/outliers.h"

namespace oarlock_cpu {
namespace {

using V = Vec<float>;
constexpr int64_t kWidth = kLanes<float>;
constexpr int64_t kTile = 4;
constexpr int64_t kSide = 6;
constexpr int64_t kPoints = kSide * kSide;

// These points have far less rounding error than the usual 1 and 2, and exact powers too.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kAA = kA * kA;
constexpr float kBB = kB * kB;

// A transformed weight is four times as large. Beyond this size, recomputing it a block of channels
// at a time is faster than reading it from memory.
constexpr int64_t kMostStoredBytes = 3 << 20;
constexpr int64_t kBlockChannels = 64;
constexpr int64_t kBandBytes = 320 << 10;
constexpr int64_t kFewestTiles = 28;
constexpr int64_t kFewestTilesUnstored = 64;

// Each transform works along one axis, from `in(i)` to `out(i, value)`.
constexpr auto kTransformImage = [](auto in, auto out) {
  const V d1 = in(1);
  const V d2 = in(2);
  const V d3 = in(3);
  const V d4 = in(4);
  out(0, xsimd::fma(V(kAA * kBB), in(0), xsimd::fnma(V(kAA + kBB), d2, d4)));
  const auto pair = [&](int index, float point, float other_squared) {
    const V even = xsimd::fnma(V(other_squared), d2, d4);
    const V odd = xsimd::fnma(V(other_squared), d1, d3);
    out(index, xsimd::fma(V(point), odd, even));
    out(index + 1, xsimd::fnma(V(point), odd, even));
  };
  pair(1, kA, kBB);
  pair(3, kB, kAA);
  out(5, xsimd::fma(V(kAA * kBB), d1, xsimd::fnma(V(kAA + kBB), d3, in(5))));
};

constexpr auto kTransformFilter = [](auto in, auto out) {
  const V g0 = in(0);
  const V g1 = in(1);
  const V g2 = in(2);
  out(0, g0);
  const auto pair = [&](int index, float point) {
    const V even = xsimd::fma(V(point * point), g2, g0);
    out(index, xsimd::fma(V(point), g1, even));
    out(index + 1, xsimd::fnma(V(point), g1, even));
  };
  pair(1, kA);
  pair(3, kB);
  out(5, g2);
};

// The divisors of the interpolation are here, where they are applied least often.
constexpr auto kTransformSums = [](auto in, auto out) {
  constexpr double kAtA = 0.5 / (double{kAA} * (kAA - kBB));
  constexpr double kAtB = 0.5 / (double{kBB} * (kBB - kAA));
  const V even_a = in(1) + in(2);
  const V odd_a = in(1) - in(2);
  const V even_b = in(3) + in(4);
  const V odd_b = in(3) - in(4);
  const auto times = [](double factor, V value, V addend) {
    return xsimd::fma(V(float(factor)), value, addend);
  };
  out(0, times(kAtA, even_a, times(kAtB, even_b, in(0) * (1 / (kAA * kBB)))));
  out(1, times(kAtA * kA, odd_a, odd_b * float(kAtB * kB)));
  out(2, times(kAtA * kAA, even_a, even_b * float(kAtB * kBB)));
  out(3, times(kAtA * kAA * kA, odd_a, times(kAtB * kBB * kB, odd_b, in(5))));
};

// Applies a transform down and then across, from `in(row, column)` to `out(row, column, value)`.
template <int From, int To, class Transform, class In, class Out>
[[gnu::always_inline]] inline void transform_square(Transform transform, In in, Out out) {
  V halfway[To][From];
#pragma GCC unroll 6
  for (int column = 0; column < From; ++column) {
    transform([&](int row) { return in(row, column); },
              [&](int row, V value) { halfway[row][column] = value; });
  }
#pragma GCC unroll 6
  for (int row = 0; row < To; ++row) {
    transform([&](int column) { return halfway[row][column]; },
              [&](int column, V value) { out(row, column, value); });
  }
}

// The distance between the matrices of two points: an odd number of cache lines, so that the 36
// fall into different sets of the cache.
int64_t point_pitch(int64_t size) { return (ceil_div(size, 16) | 1) * 16; }

// Takes the values of the 36 points in turn, and stores them `pitch` elements apart.
auto store_by_point(float* target, int64_t pitch) {
  return [target, pitch](int /*row*/, int /*column*/, V value) mutable {
    store(target, value);
    target += pitch;
    asm("" : "+r"(target));  // Stops the compiler from spilling all 36 addresses to the stack.
  };
}

// From some channels of a packed panel, to a row of the panel's width for each point and channel.
[[gnu::flatten]] void transform_filters(float* target, int64_t pitch, const float* packed,
                                        int64_t width, int64_t channels) {
  for (; channels > 0; --channels, packed += 8 * width) {
    for (const float* end = packed + width; packed != end; packed += kWidth, target += kWidth) {
      transform_square<3, kSide>(
          kTransformFilter,
          [&](int row, int column) { return load(packed + (row * 3 + column) * width); },
          store_by_point(target, pitch));
    }
  }
}

// One row of tiles, for one vector of channels.
[[gnu::flatten]] void transform_tiles(float* target, int64_t pitch, const float* staged,
                                      int64_t row_pitch, int64_t tiles) {
  for (; tiles > 0; --tiles, staged += kTile * kWidth, target += kWidth) {
    transform_square<kSide, kSide>(
        kTransformImage,
        [&](int row, int column) { return load(staged + row * row_pitch + column * kWidth); },
        store_by_point(target, pitch));
  }
}

// One row of tiles, for one vector of filters, into four rows of `columns` pixels. A tile that
// overhangs spills into the next row, so the last goes first. Returns whether all were finite.
[[gnu::flatten]] bool rebuild_tiles(float* pixels, int64_t columns, const float* sums, int64_t step,
                                    int64_t pitch) {
  V total(0.0F);
  for (int64_t tile = ceil_div(columns, kTile) - 1; tile >= 0; --tile) {
    transform_square<kSide, kTile>(
        kTransformSums,
        [&](int row, int column) {
          return load(sums + (row * kSide + column) * pitch + tile * step);
        },
        [&](int row, int column, V value) {
          store(pixels + (row * columns + tile * kTile + column) * kWidth, value);
          // Every point contributes to one of the corners.
          if (row % 3 == 0 && column % 3 == 0) total += value;
        });
  }
  return xsimd::all(total - total == V(0.0F));
}

int64_t tiles_along(const Slide& slide) { return ceil_div(slide.windows, kTile); }

class Winograd {
 public:
  Winograd(const OarlockCall* call, const Convolution& shape, const float* weight_sizes)
      : shape_(shape),
        weight_sizes_(weight_sizes),
        plan_(shape.groups, shape.filters),
        vectors_(plan_.vectors(shape.channels)),
        across_(tiles_along(shape.across)),
        is_stored_(kPoints * shape.groups * shape.channels * shape.filters * 4 <= kMostStoredBytes),
        bands_(cut(call->num_threads)),
        tiles_(bands_.most_images() * ceil_div(bands_.most_rows(), kTile) * across_),
        stage_{shape.down.length,   shape.across.length,
               shape.across.before, round_up(bands_.most_rows(), kTile) + 2,
               across_ * kTile + 2, kWidth},
        image_pitch_(point_pitch(capped_product({vectors_, tiles_, kWidth}))),
        sum_pitch_(point_pitch(tiles_ * plan_.width)),
        filter_pitch_(point_pitch((is_stored_ ? shape.channels : kBlockChannels) * plan_.width)),
        pixels_(call, stage_.size()),
        images_(call, kPoints * image_pitch_),
        sums_(call, kPoints * sum_pitch_),
        filters_(call, is_stored_ ? shape.channels * 9 * plan_.width : kPoints * filter_pitch_),
        rows_(scratch<int64_t>(call, 2 * tiles_ + shape.channels)) {}

  bool run(const OarlockCall* call, const float* x, const Epilogue<float>& epilogue,
           bool& is_done) {
    if (pixels_.data == nullptr || images_.data == nullptr || sums_.data == nullptr ||
        filters_.data == nullptr || rows_ == nullptr || !stage_.prepare(call)) {
      return false;
    }
    fill_tables();
    const auto make = [&](float* target, int64_t index, int worker) {
      float* const packed = is_stored_ ? filters_.of(worker) : target;
      pack_filters(packed, data_of<float>(call->inputs[1]), shape_, plan_, index);
      if (is_stored_)
        transform_filters(target, filter_pitch_, packed, plan_.width, shape_.channels);
    };
    const PanelStore<float, decltype(make)> panels(
        call, Tag(is_stored_ ? "winograd" : "conv", shape_).text, plan_.sets * plan_.panels,
        is_stored_ ? kPoints * filter_pitch_ : 9 * matrix_size(), bands_.count() > 2, make);
    if (!panels.has_memory()) return false;

    std::atomic<bool> is_sound{true};
    const auto run = [&](int64_t piece, int64_t first_panel, int64_t end_panel, int worker) {
      const Band band = bands_[piece % bands_.count()];
      const int64_t group = piece / bands_.count();
      // One of the tasks that share a band checks it.
      if (first_panel == 0 && has_outliers(x, band, group, worker)) is_sound = false;
      if (!is_sound) return;
      transform_band(x, band, group, worker);
      for (int64_t panel = first_panel; panel < end_panel; ++panel) {
        multiply(panels.get(group * plan_.panels + panel, worker), band, worker);
        plan_.for_each_vector_of(group, panel, [&](Channels filters, int64_t offset) {
          if (!finish(epilogue, filters, sums_.of(worker) + offset, band, worker)) is_sound = false;
        });
      }
    };
    for_each_piece(call, bands_.count() * plan_.sets, plan_.panels,
                   capped_product({kPoints / 2, tiles_, matrix_size()}), run);
    is_done = is_sound;
    return true;
  }

 private:
  int64_t matrix_size() const { return shape_.channels * plan_.width; }

  Bands cut(int64_t threads) const {
    const int64_t tiles = std::max(kBandBytes / (kPoints * shape_.channels * 4),
                                   is_stored_ ? kFewestTiles : kFewestTilesUnstored);
    const int64_t rows = std::max<int64_t>(tiles / across_, 1);
    const int64_t down = tiles_along(shape_.down);
    const bool is_small =
        shape_.images * down <= rows && shape_.images * down * across_ < shape_.filters / 4;
    return {shape_.images, shape_.down.windows, kTile,
            rows < down ? rows * kTile : rows / down * shape_.down.windows, is_small ? 1 : threads};
  }

  // A point's matrix has the axes (vector of channels, tile, lane).
  void fill_tables() {
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      rows_[tile] = tile * kWidth;
      rows_[tiles_ + tile] = tile * plan_.width;
    }
    for (int64_t channel = 0; channel < shape_.channels; ++channel) {
      rows_[2 * tiles_ + channel] = channel / kWidth * tiles_ * kWidth + channel % kWidth;
    }
  }

  bool has_outliers(const float* x, Band band, int64_t group, int worker) const {
    const int64_t size = shape_.channels * stage_.height * stage_.width;
    const float* const weights = weight_sizes_ + group * shape_.channels;
    for (int64_t image = band.image; image < band.image + band.images; ++image) {
      const float* planes = x + (image * shape_.groups + group) * size;
      if (has_outlying_pixels(planes, weights, shape_, band, kTile, pixels_.of(worker)))
        return true;
    }
    return false;
  }

  void transform_band(const float* x, Band band, int64_t group, int worker) const {
    const int64_t plane = stage_.height * stage_.width;
    const int64_t down = ceil_div(band.rows, kTile);
    float* const staged = pixels_.of(worker);
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      float* target = images_.of(worker) + vector * tiles_ * kWidth;
      for (int64_t image = band.image; image < band.image + band.images; ++image) {
        const float* planes = x + image * shape_.groups * shape_.channels * plane;
        stage_.fill(staged, plan_.lanes(group, vector, shape_.channels).of(planes, plane),
                    band.row - shape_.down.before, down * kTile + 2);
        for (int64_t row = 0; row < down; ++row, target += across_ * kWidth) {
          transform_tiles(target, image_pitch_, staged + stage_.offset(row * kTile, 0),
                          stage_.offset(1, 0), across_);
        }
      }
    }
  }

  void multiply(const float* panel, Band band, int worker) const {
    const int64_t tiles = band.images * ceil_div(band.rows, kTile) * across_;
    const int64_t block = is_stored_ ? shape_.channels : kBlockChannels;
    const float* const filters = is_stored_ ? panel : filters_.of(worker);
    for (int64_t first = 0; first < shape_.channels; first += block) {
      const int64_t depth = std::min(block, shape_.channels - first);
      if (!is_stored_) {
        transform_filters(filters_.of(worker), filter_pitch_, panel + 9 * first * plan_.width,
                          plan_.width, depth);
      }
      for (int64_t point = 0; point < kPoints; ++point) {
        sum_taps<float>(plan_.panel,
                        {images_.of(worker) + point * image_pitch_, rows_, tiles,
                         rows_ + 2 * tiles_ + first, depth, filters + point * filter_pitch_,
                         sums_.of(worker) + point * sum_pitch_, rows_ + tiles_, first > 0});
      }
    }
  }

  // Returns whether every sum was finite.
  bool finish(const Epilogue<float>& epilogue, Channels filters, const float* sums, Band band,
              int worker) const {
    const int64_t columns = shape_.across.windows;
    const int64_t plane = shape_.down.windows * columns;
    float* const pixels = pixels_.of(worker);
    bool is_finite = true;
    for (int64_t image = band.image; image < band.image + band.images; ++image) {
      for (int64_t row = 0; row < band.rows; row += kTile, sums += across_ * plan_.width) {
        is_finite &=
            rebuild_tiles(pixels + row * columns * kWidth, columns, sums, plan_.width, sum_pitch_);
      }
      emit(epilogue, filters, plane,
           image * shape_.groups * shape_.filters * plane + band.row * columns, pixels, kWidth,
           band.rows * columns);
    }
    return is_finite;
  }

  const Convolution& shape_;
  const float* weight_sizes_;
  LanePlan<float> plan_;
  int64_t vectors_;
  int64_t across_;  // Tiles in a row.
  bool is_stored_;
  Bands bands_;
  int64_t tiles_;  // In the largest band.
  Stage<float> stage_;
  int64_t image_pitch_;
  int64_t sum_pitch_;
  int64_t filter_pitch_;
  PerWorker<float> pixels_;
  PerWorker<float> images_;
  PerWorker<float> sums_;
  PerWorker<float> filters_;
  int64_t* rows_;  // Then the places of their sums, and then the channels.
};

}  // namespace

bool winograd_pays(const Convolution& shape) {
  for (const Slide& slide : {shape.down, shape.across}) {
    if (slide.taps != 3 || slide.stride != 1 || slide.dilation != 1) return false;
    // A window that is all padding gives an exact zero.
    if (std::max(slide.before, slide.after) >= slide.taps || slide.length == 0) return false;
  }
  if (std::min(shape.channels, shape.filters) < 16 ||
      LanePlan<float>(shape.groups, shape.filters).panel == Panel::Paired) {
    return false;
  }
  // In multiply-adds for each channel and filter, with measured costs for the three transforms.
  const auto tiles = double(shape.images * tiles_along(shape.down) * tiles_along(shape.across));
  const double per_tile = kPoints + 300 / double(shape.channels) + 300 / double(shape.filters);
  return tiles * per_tile + 300 <
         9 * double(shape.images * shape.down.windows * shape.across.windows);
}

bool convolve_by_winograd(const OarlockCall* call, const Convolution& shape, const float* x,
                          const Epilogue<float>& epilogue, bool& is_done) {
  const auto [sizes, has_outliers] = measure_weights(call, shape);
  if (sizes == nullptr) return false;
  return has_outliers || Winograd(call, shape, sizes).run(call, x, epilogue, is_done);
}

}  // namespace oarlock_cpu
