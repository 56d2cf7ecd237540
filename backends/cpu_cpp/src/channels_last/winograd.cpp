// Winograd's method, a block of consecutive tiles at a time.
#include <atomic>

#include "channels_last/convolution.h"
#include "images/outliers.h"
#include "images/winograd_transforms.h"

namespace oarlock_cpu::channels_last {
namespace {

using winograd::kBlockChannels;
using winograd::kPoints;
using winograd::kSide;
using winograd::kTile;
using winograd::point_pitch;
using winograd::tiles_along;
using winograd::transform_square;

constexpr int64_t kBlockBytes = 192 << 10;
constexpr int64_t kFewestTiles = 18;
constexpr int64_t kFewestTilesUnstored = 66;
constexpr int64_t kCheckedRows = 4 * kTile;

// A tile's first result, and how much of the tile is within the output.
struct Corner {
  int64_t image;
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;
};

bool has_outliers(const OarlockCall* call, const Layer& layer, const float* weights,
                  const PerWorker<float>& sizes) {
  const Convolution& shape = layer.shape;
  const int64_t width = shape.across.length;
  const int64_t bands = ceil_div(shape.down.windows, kCheckedRows);
  std::atomic<bool> is_found{false};
  const auto check = [&](int64_t index, int worker) {
    const int64_t row = index % bands * kCheckedRows;
    const Band band{index / bands, 1, row, std::min(kCheckedRows, shape.down.windows - row)};
    const RowsRead read(shape.down, band);
    const float* x = layer.x + (band.image * shape.down.length + read.top) * width * shape.channels;
    for (int64_t i = 0; i < (read.bottom - read.top) * width; ++i, x += shape.channels) {
      sizes.of(worker)[i] = fold_vectors<float>(
          0, shape.channels, 0, [=](auto at) { return xsimd::abs(at.read(x) * at.read(weights)); },
          [](auto a, auto b) { return xsimd::max(a, b); });
    }
    if (has_outlying_sizes(sizes.of(worker), shape, band, kTile)) is_found = true;
  };
  parallel_each(call, shape.images * bands, kCheckedRows * width * shape.channels, check);
  return is_found;
}

class Winograd {
 public:
  Winograd(const OarlockCall* call, const Layer& layer)
      : call_(call),
        layer_(layer),
        shape_(layer.shape),
        channels_(shape_.channels),
        down_(tiles_along(shape_.down)),
        across_(tiles_along(shape_.across)),
        is_stored_(kPoints * channels_ * shape_.filters * 4 <= winograd::kMostStoredBytes),
        panels_(1, shape_.filters),
        tasks_(cut()),
        tiles_(tasks_.most_items()),
        image_pitch_(point_pitch(tiles_ * channels_)),
        sum_pitch_(point_pitch(tiles_ * kWidest)),
        images_(call, kPoints * image_pitch_),
        sums_(call, kPoints * sum_pitch_),
        filters_(call, is_stored_ ? 9 * channels_ * kWidest : kPoints * kBlockPitch),
        sources_(call, tiles_),
        places_(scratch<int64_t>(call, tiles_)),
        zeros_(zeros(call, channels_)) {}

  bool run(bool& is_done) {
    if (images_.data == nullptr || sums_.data == nullptr || filters_.data == nullptr ||
        sources_.data == nullptr || places_ == nullptr || zeros_ == nullptr) {
      return false;
    }
    for (int64_t tile = 0; tile < tiles_; ++tile) places_[tile] = tile * kWidest;
    const float* const weights = packed();
    std::atomic<bool> is_finite{true};
    const auto prepare = [&](int64_t begin, int64_t end, int worker) {
      for (int64_t tile = begin; tile < end; ++tile) {
        float* const target = images_.of(worker) + (tile - begin) * channels_;
        sources_.of(worker)[tile - begin] = target;
        transform_tile(target, corner_of(tile));
      }
    };
    const auto body = [&](int64_t begin, int64_t end, int64_t first, int64_t stop, int worker) {
      for (int64_t index = first; index < stop; ++index) {
        const FilterPanel panel = panels_[index];
        multiply_points(weights + panel.column * depth(), panel, end - begin, worker);
        if (!rebuild(panel, begin, end, sums_.of(worker))) is_finite = false;
      }
      activate(begin, end, panels_[first].filter, panels_[stop].filter);
    };
    const int64_t work = kPoints * channels_ * kWidth;
    if (weights == nullptr || !tasks_.run(call_, work, prepare, body)) return false;
    is_done = is_finite;
    return true;
  }

 private:
  static constexpr int64_t kWidest = kMostVectors * kWidth;
  static constexpr int64_t kBlockPitch = kBlockChannels * kWidest + 16;

  // The rows of a packed panel.
  int64_t depth() const { return (is_stored_ ? kPoints : 9) * channels_; }

  Tasks cut() const {
    const int64_t tiles = shape_.images * down_ * across_;
    const int64_t fewest = is_stored_ ? kFewestTiles : kFewestTilesUnstored;
    const int64_t wanted = std::max(kBlockBytes / (kPoints * channels_ * 4), fewest);
    const bool by_panels = tiles < fewest * call_->num_threads && tiles < shape_.filters / 2;
    return {call_, tiles, wanted, kTallestTile, panels_.count(), by_panels};
  }

  Corner corner_of(int64_t tile) const {
    const int64_t row = tile / across_ % down_ * kTile;
    const int64_t column = tile % across_ * kTile;
    return {tile / across_ / down_, row, column, std::min(kTile, shape_.down.windows - row),
            std::min(kTile, shape_.across.windows - column)};
  }

  int64_t place_of(const Corner& corner) const {
    const int64_t line = corner.image * shape_.down.windows + corner.row;
    return (line * shape_.across.windows + corner.column) * shape_.filters;
  }

  const float* packed() const {
    const char* const tag = is_stored_ ? "nhwc winograd" : "nhwc 3x3";
    return packed_weight(call_, tag, depth() * panels_.columns(), [&](float* all) {
      parallel_each(call_, panels_.count(), 4 * kWidth * depth(), [&](int64_t index, int worker) {
        const FilterPanel panel = panels_[index];
        const int64_t size = 9 * channels_;
        float* const target = all + panel.column * depth();
        float* const plain = is_stored_ ? filters_.of(worker) : target;
        for (int64_t i = 0; i < panel.vectors; ++i) {
          const float* filters = data_of<float>(call_->inputs[1]) + panel.start_of(i) * size;
          copy_in<float>(plain + i * kWidth, panel.width(), {filters, size, kWidth}, size);
        }
        if (!is_stored_) return;
        winograd::transform_filters(target, channels_ * panel.width(), plain, panel.width(),
                                    channels_);
      });
    });
  }

  [[gnu::flatten]] void transform_tile(float* target, const Corner& corner) const {
    const float* pixels[kSide][kSide];
    for (int64_t i = 0; i < kSide; ++i) {
      const int64_t y = corner.row + i - shape_.down.before;
      const int64_t width = y >= 0 && y < shape_.down.length ? shape_.across.length : 0;
      const int64_t start = (corner.image * shape_.down.length + y) * width;
      for (int64_t j = 0; j < kSide; ++j) {
        const int64_t x = corner.column + j - shape_.across.before;
        pixels[i][j] = x >= 0 && x < width ? layer_.x + (start + x) * channels_ : zeros_;
      }
    }
    for (int64_t next = 0; next < channels_; next += kWidth) {
      const int64_t channel = std::min(next, channels_ - kWidth);  // The last vector may overlap.
      transform_square<kSide, kSide>(
          winograd::kTransformImage,
          [&](int row, int column) { return load(pixels[row][column] + channel); },
          winograd::store_by_point(target + channel, image_pitch_));
    }
  }

  void multiply_points(const float* weights, const FilterPanel& panel, int64_t tiles,
                       int worker) const {
    const int64_t width = panel.width();
    const int64_t block = is_stored_ ? channels_ : kBlockChannels;
    const int64_t pitch = is_stored_ ? channels_ * width : kBlockPitch;
    const float* const filters = is_stored_ ? weights : filters_.of(worker);
    for (int64_t first = 0; first < channels_; first += block) {
      const int64_t count = std::min(block, channels_ - first);
      if (!is_stored_) {
        winograd::transform_filters(filters_.of(worker), pitch, weights + 9 * first * width, width,
                                    count);
      }
      for (int64_t point = 0; point < kPoints; ++point) {
        Epilogue sums{sums_.of(worker) + point * sum_pitch_};
        if (first > 0) sums.residual = sums.output;
        // Unless they are stored, the weights to fetch are those that are transformed next.
        const int64_t size = is_stored_ ? pitch : count * width * 9 / kPoints;
        const Ahead ahead{
            weights + (is_stored_ ? size : 9 * (first + count) * width) + point * size, size};
        multiply({sources_.of(worker), point * image_pitch_ + first, tiles, 1, count,
                  filters + point * pitch, places_, ahead, 0},
                 {0, 0, width, panel.vectors, 0}, sums);
      }
    }
  }

  // Returns whether every sum was finite.
  [[gnu::flatten]] bool rebuild(const FilterPanel& panel, int64_t begin, int64_t end,
                                const float* sums) const {
    const int64_t pitch = shape_.filters;
    const int64_t row_pitch = shape_.across.windows * pitch;
    V total(0.0F);
    for (int64_t tile = begin; tile < end; ++tile, sums += kWidest) {
      const Corner corner = corner_of(tile);
      const int64_t place = place_of(corner);
      for (int64_t vector = 0; vector < panel.vectors; ++vector) {
        V results[kTile][kTile];
        transform_square<kSide, kTile>(
            winograd::kTransformSums,
            [&](int row, int column) {
              return load(sums + (row * kSide + column) * sum_pitch_ + vector * kWidth);
            },
            [&](int row, int column, V value) { results[row][column] = value; });
        // Every point contributes to one of the corners.
        total += (results[0][0] + results[0][3]) + (results[3][0] + results[3][3]);
        const Finisher finisher(layer_.epilogue, panel.start_of(vector));
#pragma GCC unroll 4
        for (int row = 0; row < kTile; ++row) {
#pragma GCC unroll 4
          for (int column = 0; column < kTile; ++column) {
            if (row >= corner.rows || column >= corner.columns) continue;
            finisher.finish(place + row * row_pitch + column * pitch, results[row][column]);
          }
        }
      }
    }
    return xsimd::all(total - total == V(0.0F));
  }

  void activate(int64_t begin, int64_t end, int64_t first_filter, int64_t end_filter) const {
    for (int64_t tile = begin; tile < end; ++tile) {
      const Corner corner = corner_of(tile);
      for (int64_t row = 0; row < corner.rows; ++row) {
        const int64_t start = place_of(corner) + row * shape_.across.windows * shape_.filters;
        layer_.epilogue.activate(start + first_filter, corner.columns, shape_.filters,
                                 end_filter - first_filter);
      }
    }
  }

  const OarlockCall* call_;
  const Layer& layer_;
  const Convolution& shape_;
  int64_t channels_;
  int64_t down_;  // In tiles, as is the next.
  int64_t across_;
  bool is_stored_;
  FilterPanels panels_;
  Tasks tasks_;
  int64_t tiles_;  // In the largest block.
  int64_t image_pitch_;
  int64_t sum_pitch_;
  PerWorker<float> images_;  // With the axes (point, tile, channel).
  PerWorker<float> sums_;    // With the axes (point, tile, filter of a panel).
  PerWorker<float> filters_;
  PerWorker<const float*> sources_;
  int64_t* places_;
  const float* zeros_;
};

}  // namespace

bool winograd_pays(const Layer& layer) {
  const Convolution& shape = layer.shape;
  if (layer.transposed || shape.groups > 1 || std::min(shape.channels, shape.filters) < 16 ||
      !winograd::suits(shape.down) || !winograd::suits(shape.across)) {
    return false;
  }
  // In multiply-adds for each channel and filter, with measured costs for the three transforms.
  const auto tiles = double(shape.images * tiles_along(shape.down) * tiles_along(shape.across));
  const double per_tile = kPoints + 250 / double(shape.channels) + 250 / double(shape.filters);
  return tiles * per_tile + 300 <
         9 * double(shape.images * shape.down.windows * shape.across.windows);
}

bool convolve_by_winograd(const OarlockCall* call, const Layer& layer, bool& is_done) {
  if (!restore(call, 1)) return false;
  const auto [weights, is_uneven] = measure_weights(call, layer.shape);
  const PerWorker<float> sizes(call, (kCheckedRows + 2) * layer.shape.across.length);
  if (weights == nullptr || sizes.data == nullptr) return false;
  if (is_uneven || has_outliers(call, layer, weights, sizes)) return true;
  return Winograd(call, layer).run(is_done);
}

}  // namespace oarlock_cpu::channels_last
