// Direct convolution, plain or transposed, a block of consecutive output pixels at a time.
#include "channels_last/convolution.h"

namespace oarlock_cpu::channels_last {
namespace {

// A block's pixels and results should stay in the L2 cache beside a panel.
constexpr int64_t kBlockBytes = 256 << 10;
constexpr int64_t kFewestPixels = 60;
constexpr int64_t kMostPixels = 384;
constexpr int64_t kCachedWeights = 32 << 10;
constexpr int64_t kMostPointers = 1 << 14;
// With fewer channels, the taps of a row of the window are read as one run.
constexpr int64_t kShortestRun = 32;

// Along one axis, result `i` reads at `base(i) + offset(tap)`. Transposed, the results fall into
// phases by the stride, and each tap serves one phase.
struct Reach {
  int64_t sources() const { return transposed ? slide.windows : slide.length; }
  int64_t targets() const { return transposed ? slide.length : slide.windows; }
  int64_t phases() const { return transposed ? slide.stride : 1; }
  int64_t phase_of_tap(int64_t tap) const { return tap * slide.dilation % phases(); }
  // The first result from `start` on that is in a phase.
  int64_t first_in(int64_t phase, int64_t start) const {
    if (!transposed) return start;
    return start + (phase + phases() - (start + slide.before) % phases()) % phases();
  }
  int64_t base(int64_t result) const {
    return transposed ? (result + slide.before) / slide.stride
                      : result * slide.stride - slide.before;
  }
  // From one result of a phase to the next.
  int64_t advance() const { return transposed ? 1 : slide.stride; }
  int64_t offset(int64_t tap) const {
    return transposed ? -(tap * slide.dilation / slide.stride) : tap * slide.dilation;
  }
  int64_t lowest() const { return offset(transposed ? slide.taps - 1 : 0); }
  int64_t highest() const { return offset(transposed ? 0 : slide.taps - 1); }

  Slide slide;
  bool transposed;
};

// Where a run begins, from a result's base.
struct Run {
  int64_t down;
  int64_t across;
};

// The pixels of `x` from `begin` to `end - 1`, counted through all images.
struct Stretch {
  int64_t begin;
  int64_t end;
};

class Direct {
 public:
  Direct(const OarlockCall* call, const Layer& layer)
      : call_(call),
        layer_(layer),
        shape_(layer.shape),
        down_{shape_.down, layer.transposed},
        across_{shape_.across, layer.transposed},
        channels_(shape_.groups * layer.read()),
        filters_(shape_.groups * layer.made()),
        depth_(shape_.taps() * layer.read()),
        phases_(down_.phases() * across_.phases()),
        joined_(joins_taps() ? shape_.across.taps : 1),
        most_runs_(shape_.taps() / joined_),
        is_thin_(2 * layer.made() < kWidth && joined_ * layer.read() >= kWidth),
        panels_(shape_.groups, layer.made()),
        tasks_(cut()),
        sources_(call, capped_product({tasks_.most_items(), most_runs_})),
        places_(call, tasks_.most_items() + phases_),
        copies_(call, staged_size() + (joined_ > 1 ? tasks_.most_items() * depth_ : 0)),
        zeros_(zeros(call, joined_ * channels_)),
        runs_(scratch<Run>(call, most_runs_)),
        first_runs_(scratch<int64_t>(call, phases_ + 1 + shape_.taps())) {}

  bool run() {
    if (sources_.data == nullptr || places_.data == nullptr || copies_.data == nullptr ||
        zeros_ == nullptr || runs_ == nullptr || first_runs_ == nullptr) {
      return false;
    }
    list_runs();
    const float* const weights = packed();
    if (weights == nullptr) return false;
    const int64_t work = (depth_ / phases_ + 8) * panels_[0].width() / 2;
    return tasks_.run(
        call_, work, [&](int64_t begin, int64_t end, int worker) { prepare(begin, end, worker); },
        [&](int64_t begin, int64_t end, int64_t first_panel, int64_t end_panel, int worker) {
          multiply_block(weights, begin, end, first_panel, end_panel, worker);
          const int64_t first = panels_[first_panel].filter;
          layer_.epilogue.activate(begin * filters_ + first, end - begin, filters_,
                                   panels_[end_panel].filter - first);
        });
  }

 private:
  bool joins_taps() const {
    return !layer_.transposed && shape_.groups == 1 && shape_.across.dilation == 1 &&
           channels_ < kShortestRun;
  }

  bool is_pointwise() const {
    const Slide& across = shape_.across;
    return has_own_rows(layer_) && across.taps == 1 && across.stride == 1 &&
           across.length == across.windows;
  }

  Tasks cut() const {
    const int64_t pixels = shape_.images * down_.targets() * across_.targets();
    const int64_t fitting = kBlockBytes / int64_t{sizeof(float)} / (channels_ + filters_);
    const int64_t wanted = std::min(std::clamp(fitting, kFewestPixels, kMostPixels),
                                    std::max<int64_t>(kMostPointers / most_runs_, kTallestTile));
    const bool by_panels = pixels < 2 * kFewestPixels * phases_ * call_->num_threads &&
                           pixels * channels_ < depth_ * filters_ * phases_;
    return {call_, pixels, wanted * phases_, kTallestTile * phases_, panels_.count(), by_panels};
  }

  // Where a result reads at these offsets, or the nearest place in its image.
  int64_t position(int64_t pixel, int64_t down, int64_t across) const {
    const int64_t line = pixel / across_.targets();
    const int64_t row = down_.base(line % down_.targets()) + down;
    const int64_t column = across_.base(pixel % across_.targets()) + across;
    return (line / down_.targets() * down_.sources() +
            std::clamp<int64_t>(row, 0, down_.sources() - 1)) *
               across_.sources() +
           std::clamp<int64_t>(column, 0, across_.sources());
  }

  // Requires `has_own_rows`.
  Stretch read_by(int64_t begin, int64_t end) const {
    return {position(begin, 0, across_.lowest()), position(end - 1, 0, across_.highest() + 1)};
  }

  // What the block after this one is the first to read.
  Ahead next_pixels(int64_t begin, int64_t end) const {
    const int64_t last = shape_.images * down_.targets() * across_.targets() - 1;
    const int64_t from = position(std::min(end, last), down_.highest(), across_.highest());
    const int64_t to =
        position(std::min(2 * end - begin, last), down_.highest(), across_.highest());
    return {layer_.x + from * channels_, std::max<int64_t>(to - from, 0) * channels_};
  }

  int64_t staged_size() const {
    int64_t most = 0;
    for (int64_t block = 0; layer_.prologue.is_needed() && block < tasks_.blocks; ++block) {
      const Stretch read = read_by(tasks_.start(block), tasks_.start(block + 1));
      most = std::max(most, read.end - read.begin);
    }
    return most * channels_;
  }

  // A panel holds the taps phase by phase.
  int64_t* tap_order() const { return first_runs_ + phases_ + 1; }

  void list_runs() {
    int64_t count = 0;
    for (int64_t phase = 0; phase < phases_; ++phase) {
      first_runs_[phase] = count / joined_;
      for (int64_t row = 0; row < shape_.down.taps; ++row) {
        if (down_.phase_of_tap(row) != phase / across_.phases()) continue;
        for (int64_t column = 0; column < shape_.across.taps; ++column) {
          if (across_.phase_of_tap(column) != phase % across_.phases()) continue;
          if (column % joined_ == 0) {
            runs_[count / joined_] = {down_.offset(row), across_.offset(column)};
          }
          tap_order()[row * shape_.across.taps + column] = count++;
        }
      }
    }
    first_runs_[phases_] = most_runs_;
  }

  const float* packed() const {
    char tag[128] = "nhwc";
    if (layer_.transposed || shape_.groups > 1 || is_thin_) {
      std::snprintf(tag, sizeof tag,
                    "nhwc %d %d %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64,
                    int{layer_.transposed}, int{is_thin_}, shape_.groups, down_.phases(),
                    across_.phases(), down_.phase_of_tap(1), across_.phase_of_tap(1));
    }
    if (is_thin_) {
      return packed_weight(call_, tag, depth_ * filters_, [&](float* target) {
        for (int64_t filter = 0; filter < filters_; ++filter)
          pack_filter(target + filter * depth_, filter);
      });
    }
    const auto pack = [&](float* target) {
      parallel_each(call_, panels_.count(), 4 * kWidth * depth_, [&](int64_t index, int) {
        const FilterPanel panel = panels_[index];
        for (int64_t i = 0; i < panel.vectors; ++i) {
          pack_vector(target + panel.column * depth_ + i * kWidth, panel, panel.start_of(i));
        }
      });
    };
    const bool is_plain = !layer_.transposed && shape_.groups == 1;
    return packed_weight(call_, tag, depth_ * panels_.columns(), pack, is_plain ? unpack : nullptr);
  }

  // For the panels of a plain convolution with one group.
  static void unpack(const OarlockTensor* weight, const void* form) {
    const int64_t channels = weight->shape[1];
    const int64_t taps = weight->shape[2] * weight->shape[3];
    const FilterPanels panels(1, weight->shape[0]);
    for (int64_t index = 0; index < panels.count(); ++index) {
      const FilterPanel panel = panels[index];
      for (int64_t lane = 0; lane < panel.width(); ++lane) {
        if (lane % kWidth >= panel.count) continue;
        const int64_t filter = panel.start_of(lane / kWidth) + lane % kWidth;
        float* const target = data_of<float>(weight) + filter * channels * taps;
        const float* const source =
            static_cast<const float*>(form) + panel.column * channels * taps + lane;
        for (int64_t i = 0; i < channels * taps; ++i) {
          target[i] = source[(i % taps * channels + i / taps) * panel.width()];
        }
      }
    }
  }

  // Where a filter's taps for a channel of its group begin in the weight.
  int64_t taps_of(int64_t filter, int64_t channel) const {
    const int64_t read = layer_.read();
    const int64_t made = layer_.made();
    if (!layer_.transposed) return (filter * read + channel) * shape_.taps();
    return ((filter / made * read + channel) * made + filter % made) * shape_.taps();
  }

  void pack_filter(float* target, int64_t filter) const {
    for (int64_t channel = 0; channel < layer_.read(); ++channel) {
      const float* const taps = data_of<float>(call_->inputs[1]) + taps_of(filter, channel);
      for (int64_t tap = 0; tap < shape_.taps(); ++tap) {
        target[tap_order()[tap] * layer_.read() + channel] = taps[tap];
      }
    }
  }

  void pack_vector(float* target, const FilterPanel& panel, int64_t filter) const {
    const float* const weight = data_of<float>(call_->inputs[1]);
    const int64_t taps = shape_.taps();
    const int64_t read = layer_.read();
    const int64_t width = panel.width();
    const int64_t count = std::min(kWidth, panel.count);
    if (!layer_.transposed) {
      const auto place = [=, by = int(taps)](int64_t i) {
        return target + (by == 1 ? i : i % by * read + i / by) * width;
      };
      return interleave<float>({weight + filter * depth_, depth_, count}, depth_, place);
    }
    for (int64_t channel = 0; channel < read; ++channel) {
      const int64_t start = taps_of(filter, channel);
      interleave<float>({weight + start, taps, count}, taps, [=, order = tap_order()](int64_t tap) {
        return target + (order[tap] * read + channel) * width;
      });
    }
  }

  // Fills a worker's tables, phase by phase. The places come after the phases' numbers of pixels.
  void prepare(int64_t begin, int64_t end, int worker) const {
    const float* x = layer_.x;
    float* spare = copies_.of(worker);
    int64_t origin = 0;  // The pixel at `x`.
    if (layer_.prologue.is_needed()) {
      const Stretch read = read_by(begin, end);
      layer_.prologue.apply(spare, x, channels_, down_.sources() * across_.sources(), read.begin,
                            read.end);
      x = spare;
      spare += (read.end - read.begin) * channels_;
      origin = read.begin;
    }
    const float** sources = sources_.of(worker);
    int64_t* const counts = places_.of(worker);
    int64_t* places = counts + phases_;
    const int64_t columns = across_.targets();
    if (is_pointwise()) {
      *counts = end - begin;
      const int64_t channels = channels_;
      const int64_t filters = filters_;
      for (int64_t i = begin; i < end; ++i) *sources++ = x + (i - origin) * channels;
      for (int64_t i = begin; i < end; ++i) *places++ = i * filters;
      return;
    }
    for (int64_t phase = 0; phase < phases_; ++phase) {
      const int64_t runs = first_runs_[phase + 1] - first_runs_[phase];
      counts[phase] = 0;
      for (int64_t line = begin / columns; line * columns < end; ++line) {
        const int64_t row = line % down_.targets();
        if (down_.first_in(phase / across_.phases(), row) != row) continue;
        const int64_t first = across_.first_in(phase % across_.phases(),
                                               std::max<int64_t>(begin - line * columns, 0));
        const int64_t stop = std::min(columns, end - line * columns);
        const int64_t count = first < stop ? ceil_div(stop - first, across_.phases()) : 0;
        for (int64_t i = 0; i < count; ++i) {
          *places++ = (line * columns + first + i * across_.phases()) * filters_;
        }
        for (int64_t i = 0; i < runs; ++i) {
          const Run run = runs_[first_runs_[phase] + i];
          const int64_t y = down_.base(row) + run.down;
          const int64_t start = (line / down_.targets() * down_.sources() + y) * across_.sources();
          const bool is_inside = y >= 0 && y < down_.sources();
          point_along_row(sources + i, runs, count, is_inside ? x : nullptr, start - origin,
                          across_.base(first) + run.across, spare);
        }
        sources += count * runs;
        counts[phase] += count;
      }
    }
  }

  // One run of each of `count` pixels. The row begins `start` pixels after `x`, or is padding if
  // that is null. A run that is partly padding is copied to `spare`.
  void point_along_row(const float** sources, int64_t pitch, int64_t count, const float* x,
                       int64_t start, int64_t column, float*& spare) const {
    const int64_t width = across_.sources();
    const int64_t advance = across_.advance();
    const int64_t joined = joined_;
    const int64_t channels = channels_;
    for (; count > 0; --count, column += advance, sources += pitch) {
      if (x != nullptr && column >= 0 && column + joined <= width) {
        const float* source = x + (start + column) * channels;
        for (; count > 1 && column + advance + joined <= width; --count, column += advance) {
          *sources = source;
          sources += pitch;
          source += advance * channels;
        }
        *sources = source;
      } else if (x == nullptr || column + joined <= 0 || column >= width) {
        *sources = zeros_;
      } else {
        const int64_t first = std::max<int64_t>(column, 0);
        std::fill_n(spare, joined * channels, 0.0F);
        std::copy_n(x + (start + first) * channels,
                    (std::min(column + joined, width) - first) * channels,
                    spare + (first - column) * channels);
        *sources = std::exchange(spare, spare + joined * channels);
      }
    }
  }

  // Calls `visit(product)` for each phase. Its weights have `width` elements for each term.
  template <class Visit>
  void for_each_phase(const float* weights, int64_t width, int64_t group, int worker,
                      Visit visit) const {
    const int64_t* const counts = places_.of(worker);
    Product product{sources_.of(worker),
                    group * layer_.read(),
                    0,
                    0,
                    joined_ * layer_.read(),
                    weights,
                    counts + phases_,
                    {},
                    0};
    for (int64_t phase = 0; phase < phases_; ++phase) {
      product.pixels = counts[phase];
      product.runs = first_runs_[phase + 1] - first_runs_[phase];
      visit(product);
      product.sources += product.pixels * product.runs;
      product.places += product.pixels;
      product.weights += product.runs * product.length * width;
    }
  }

  void multiply_block(const float* weights, int64_t begin, int64_t end, int64_t first_panel,
                      int64_t end_panel, int worker) const {
    // Small weights stay in the cache, and then it is the pixels that are worth prefetching.
    const bool is_cached = depth_ * filters_ <= kCachedWeights && begin > 0;
    Ahead pixels = is_cached ? next_pixels(begin, end) : Ahead{};
    pixels.count /= (end_panel - first_panel) * phases_;
    FilterPanel panel = panels_[first_panel];
    for (int64_t index = first_panel; index < end_panel; ++index) {
      const FilterPanel next = panels_[index + 1];
      for (int64_t i = panel.filter; is_thin_ && i < next.filter; ++i) {
        for_each_phase(weights + i * depth_, 1, panel.group, worker, [&](const Product& product) {
          multiply_by_filter(product, i, layer_.epilogue);
        });
      }
      const auto run = [&](Product product) {
        const int64_t size = product.runs * product.length * panel.width();
        product.ahead = is_cached ? pixels : Ahead{product.weights + size, size};
        const bool is_last = index + 1 == panels_.count();
        product.fetched = is_last ? (end - begin) * filters_ - panel.filter : panel.count;
        pixels.start += pixels.count;
        multiply(product, panel, layer_.epilogue);
      };
      if (!is_thin_) {
        for_each_phase(weights + panel.column * depth_, panel.width(), panel.group, worker, run);
      }
      panel = next;
    }
  }

  const OarlockCall* call_;
  const Layer& layer_;
  const Convolution& shape_;
  Reach down_;
  Reach across_;
  int64_t channels_;  // Of all groups, as are the filters.
  int64_t filters_;
  int64_t depth_;
  int64_t phases_;
  int64_t joined_;  // The taps in a run.
  int64_t most_runs_;
  bool is_thin_;  // Whether vectors lie along the runs, for lack of filters.
  FilterPanels panels_;
  Tasks tasks_;
  PerWorker<const float*> sources_;
  PerWorker<int64_t> places_;
  PerWorker<float> copies_;
  const float* zeros_;
  Run* runs_;
  int64_t* first_runs_;  // Of each phase, and then the end.
};

}  // namespace

bool convolve_directly(const OarlockCall* call, const Layer& layer) {
  return Direct(call, layer).run();
}

}  // namespace oarlock_cpu::channels_last
