// Winograd's method, for images whose channels come first.
#include <atomic>

#include "images/bands.h"
#include "images/outliers.h"
#include "images/winograd_transforms.h"

namespace oarlock_cpu {
namespace {

using namespace winograd;

constexpr int64_t kBandBytes = 320 << 10;
constexpr int64_t kFewestTiles = 28;
constexpr int64_t kFewestTilesUnstored = 64;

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
  if (!suits(shape.down) || !suits(shape.across)) return false;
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
