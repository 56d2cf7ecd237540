// Direct convolution and its gradients.
#include "images/bands.h"

namespace oarlock_cpu {
namespace {

// A band's staged pixels and its sums should each stay in the L2 cache beside a panel.
constexpr int64_t kStagedBytes = 160 << 10;
constexpr int64_t kMostPixels = 512;
// Fewer do not amortise loading a panel into the cache.
constexpr int64_t kFewestPixels = 96;
// The weight's gradient is accumulated in separate slabs of bands, which run in parallel.
constexpr int64_t kMostSlabs = 16;
constexpr int64_t kSlabBytes = 1 << 20;

// Which positions along an axis each result reads. Transposed, the results fall into phases, one
// for each remainder by the stride, and each tap serves just one of them.
struct Reach {
  int64_t sources() const { return transposed ? slide.windows : slide.length; }
  int64_t targets() const { return transposed ? slide.length : slide.windows; }
  int64_t step() const { return transposed ? slide.stride : 1; }
  int64_t phases() const { return std::min(step(), targets()); }
  int64_t phase_of(int64_t tap) const { return (shift(tap) % step() + step()) % step(); }

  // A result reads at `base(result) + offset(tap)`.
  int64_t base(int64_t result) const {
    return transposed ? result / slide.stride : result * slide.stride;
  }
  int64_t offset(int64_t tap) const {
    return transposed ? (phase_of(tap) - shift(tap)) / slide.stride : shift(tap);
  }
  int64_t lowest() const { return offset(transposed ? slide.taps - 1 : 0); }
  int64_t highest() const { return offset(transposed ? 0 : slide.taps - 1); }
  // How many positions the first `count` results span.
  int64_t extent(int64_t count) const { return base(count - 1) + highest() - lowest() + 1; }

  int64_t shift(int64_t tap) const { return tap * slide.dilation - slide.before; }

  Slide slide;
  bool transposed;
};

// The bands of a convolution's result, and the staged copies of what they read.
template <class T>
struct Staging {
  // The bands are cut to suit `threads`.
  Staging(const Convolution& shape, bool transposed, int64_t threads)
      : down{shape.down, transposed},
        across{shape.across, transposed},
        groups(shape.groups),
        read(transposed ? shape.filters : shape.channels),
        made(transposed ? shape.channels : shape.filters),
        plan(groups, made),
        stage(unsized_stage()),
        bands(cut(shape, threads)) {
    stage.rows = down.extent(bands.most_rows());
  }

  int64_t size() const { return capped_product({stage.size(), bands.most_images()}); }
  int64_t most_pixels() const { return bands.most_images() * bands.most_rows() * across.targets(); }

  // Their sum is where a result reads a tap's channel.
  int64_t pixel_offset(int64_t image, int64_t row, int64_t column) const {
    return image * stage.size() + stage.offset(down.base(row), across.base(column));
  }
  int64_t tap_offset(int64_t row, int64_t column) const {
    return stage.offset(down.offset(row) - down.lowest(), across.offset(column) + stage.left);
  }

  void fill(T* target, const T* source, Band band, int64_t set) const {
    const int64_t plane = stage.height * stage.width;
    for (int64_t image = 0; image < band.images; ++image) {
      const T* planes = source + (band.image + image) * groups * read * plane;
      for (int64_t vector = 0; vector < plan.vectors(read); ++vector) {
        stage.fill(target + image * stage.size() + vector * kLanes<T>,
                   plan.lanes(set, vector, read).of(planes, plane),
                   down.base(band.row) + down.lowest(), down.extent(band.rows));
      }
    }
  }

  Reach down;
  Reach across;
  int64_t groups;
  int64_t read;  // Channels in each group, as is `made`.
  int64_t made;
  LanePlan<T> plan;
  Stage<T> stage;
  Bands bands;

 private:
  Stage<T> unsized_stage() const {
    const int64_t left = std::max<int64_t>(-across.lowest(), 0);
    const int64_t right = across.lowest() + across.extent(across.targets());
    int64_t pitch = plan.vectors(read) * kLanes<T>;
    // Avoids cache set conflicts between adjacent pixels.
    if (pitch * sizeof(T) % 256 == 0) pitch += kLine<T>;
    return {down.sources(), across.sources(), left, 0, left + std::max(right, across.sources()),
            pitch};
  }

  Bands cut(const Convolution& shape, int64_t threads) const {
    const int64_t row_bytes = capped_product({stage.columns, stage.pitch, sizeof(T)});
    const int64_t per_step = down.base(down.step());
    const int64_t fitting = kStagedBytes / row_bytes / per_step * down.step();
    const int64_t overlap = (down.highest() - down.lowest()) / per_step * down.step();
    const int64_t most_pixels = capped_product({kMostPixels, down.step(), across.step()});
    const int64_t wanted = std::max({std::min(fitting, most_pixels / across.targets()),
                                     ceil_div(kFewestPixels, across.targets()), 2 * overlap});
    // When the input is small beside the weight, parallelise over the weight instead.
    const int64_t rows = shape.images * down.targets();
    const bool is_small = rows <= wanted && rows * across.targets() < 2 * made;
    return {shape.images, down.targets(), down.step(), wanted,
            is_small || plan.sets >= 4 * threads ? 1 : threads};
  }
};

// The results of one phase down and one across. Its rows of the tables go in order of image and
// row, so a smaller band takes the first of them.
struct Phase {
  int64_t row;
  int64_t columns;
  int64_t first_pixel;
  int64_t first_tap;
  int64_t depth;
};

// A tap's rows in a panel, one for each channel that is read, are `first + channel * step`.
struct Slot {
  int64_t first;
  int64_t step;
};

template <class T>
struct Tables {
  // Returns false if memory ran out.
  bool fill(const OarlockCall* call, const Convolution& shape, const Staging<T>& staging) {
    const int64_t count = staging.most_pixels();
    phase_count = staging.down.phases() * staging.across.phases();
    phases = scratch<Phase>(call, phase_count);
    slots = scratch<Slot>(call, shape.taps());
    pixels = scratch<int64_t>(call, 2 * count + shape.taps() * staging.read);
    if (phases == nullptr || slots == nullptr || pixels == nullptr) return false;
    places = pixels + count;
    taps = places + count;
    // A tap that serves no phase is packed out of the way.
    std::fill_n(slots, shape.taps(), Slot{shape.taps() * staging.read - 1, 0});
    for (int64_t index = 0; index < phase_count; ++index) {
      const int64_t row = index / staging.across.phases();
      const int64_t column = index % staging.across.phases();
      const int64_t columns = ceil_div(staging.across.targets() - column, staging.across.step());
      phases[index] = {row, columns, pixel_count_, tap_count_, 0};
      add_pixels(staging, row, column);
      add_taps(shape, staging, row, column);
      phases[index].depth = tap_count_ - phases[index].first_tap;
    }
    return true;
  }

  int64_t phase_count;
  Phase* phases;
  int64_t* pixels;
  int64_t* places;
  Slot* slots;
  int64_t* taps;

 private:
  void add_pixels(const Staging<T>& staging, int64_t first_row, int64_t first_column) {
    const int64_t rows = staging.bands.most_rows();
    const int64_t columns = staging.across.targets();
    const int64_t step = staging.across.step();
    const int64_t advance = staging.pixel_offset(0, 0, step);
    for (int64_t image = 0; image < staging.bands.most_images(); ++image) {
      for (int64_t row = first_row; row < rows; row += staging.down.step()) {
        int64_t offset = staging.pixel_offset(image, row, 0);
        for (int64_t column = first_column; column < columns; column += step, offset += advance) {
          pixels[pixel_count_] = offset;
          places[pixel_count_++] = ((image * rows + row) * columns + column) * staging.plan.width;
        }
      }
    }
  }

  void add_taps(const Convolution& shape, const Staging<T>& staging, int64_t phase_down,
                int64_t phase_across) {
    const auto for_each_tap = [&](auto visit) {
      for (int64_t row = 0; row < shape.down.taps; ++row) {
        if (staging.down.phase_of(row) != phase_down) continue;
        for (int64_t column = 0; column < shape.across.taps; ++column) {
          if (staging.across.phase_of(column) == phase_across) visit(row, column);
        }
      }
    };
    int64_t count = 0;
    for_each_tap([&](int64_t /*row*/, int64_t /*column*/) { ++count; });
    int64_t first = tap_count_;
    for_each_tap([&](int64_t row, int64_t column) {
      const int64_t offset = staging.tap_offset(row, column);
      for (int64_t channel = 0; channel < staging.read; ++channel) {
        taps[first + channel * count] = offset + staging.plan.offset(channel);
      }
      slots[row * shape.across.taps + column] = {first++, count};
    });
    tap_count_ += count * staging.read;
  }

  int64_t pixel_count_ = 0;
  int64_t tap_count_ = 0;
};

// In additions: a multiply-add in a register tile costs about half of one.
template <class T>
int64_t panel_work(const Convolution& shape, const Staging<T>& staging) {
  return capped_product(
      {staging.most_pixels(), staging.plan.width / 2, 8 + shape.taps() * staging.read});
}

// As pack_filters, with a lane for each channel of the images.
template <class T>
void pack_transposed(T* packed, const T* weight, const Convolution& shape, const LanePlan<T>& plan,
                     const Slot* slots, int64_t index) {
  const int64_t taps = shape.taps();
  const int64_t width = plan.width;
  const int64_t filter_size = shape.channels * taps;
  const int64_t group_size = shape.filters * filter_size;
  if (plan.is_half_used(index % plan.panels)) std::fill_n(packed, shape.filters * taps * width, 0);
  plan.for_each_vector_of(
      index / plan.panels, index % plan.panels, [&](Channels channels, int64_t offset) {
        Planes<const T> planes{weight + channels.first / shape.channels * group_size +
                                   channels.first % shape.channels * taps,
                               plan.panel == Panel::Paired ? group_size : taps, channels.count};
        for (int64_t filter = 0; filter < shape.filters; ++filter, planes.data += filter_size) {
          const auto place = [=](int64_t tap) {
            return packed + (slots[tap].first + filter * slots[tap].step) * width + offset;
          };
          // Filters are too far apart for the hardware prefetcher.
          for (int64_t i = 0; i <= taps * kLanes<T> && filter + 8 < shape.filters; i += kLine<T>) {
            __builtin_prefetch(planes.data + 8 * filter_size + i, 0, 2);
          }
          if (planes.pitch == 1) {
            store(place(0), load_first(planes.data, planes.count));
          } else {
            interleave(planes, taps, place);
          }
        }
      });
}

}  // namespace

template <class T>
bool convolve(const OarlockCall* call, const Convolution& shape, bool transposed, const T* source,
              const Epilogue<T>& epilogue) {
  Staging<T> staging(shape, transposed, call->num_threads);
  const LanePlan<T>& plan = staging.plan;
  const PerWorker<T> staged(call, staging.size());
  const PerWorker<T> sums(call, staging.most_pixels() * plan.width);
  Tables<T> tables;
  if (staged.data == nullptr || sums.data == nullptr || !staging.stage.prepare(call) ||
      !tables.fill(call, shape, staging)) {
    return false;
  }
  const auto pack = [&](T* target, int64_t index, int /*worker*/) {
    const T* weight = data_of<T>(call->inputs[1]);
    if (transposed) return pack_transposed(target, weight, shape, plan, tables.slots, index);
    pack_filters(target, weight, shape, plan, index);
  };
  // A transposed panel's layout depends on the whole geometry, so plans do not cache it.
  const PanelStore<T, decltype(pack)> panels(
      call, transposed ? nullptr : Tag("conv", shape).text, plan.sets * plan.panels,
      shape.taps() * staging.read * plan.width, staging.bands.count() > 2, pack);
  if (!panels.has_memory()) return false;

  const int64_t columns = staging.across.targets();
  const int64_t plane = staging.down.targets() * columns;
  const auto run = [&](int64_t piece, int64_t first_panel, int64_t end_panel, int worker) {
    const Band band = staging.bands[piece % staging.bands.count()];
    const int64_t set = piece / staging.bands.count();
    staging.fill(staged.of(worker), source, band, set);
    for (int64_t panel = first_panel; panel < end_panel; ++panel) {
      const T* packed = panels.get(set * plan.panels + panel, worker);
      for (int64_t index = 0; index < tables.phase_count; ++index) {
        const Phase& phase = tables.phases[index];
        const int64_t rows = band.images * ceil_div(band.rows - phase.row, staging.down.step());
        sum_taps<T>(plan.panel, {staged.of(worker), tables.pixels + phase.first_pixel,
                                 rows * phase.columns, tables.taps + phase.first_tap, phase.depth,
                                 packed + phase.first_tap * plan.width, sums.of(worker),
                                 tables.places + phase.first_pixel, false});
      }
      plan.for_each_vector_of(set, panel, [&](Channels channels, int64_t offset) {
        for (int64_t image = 0; image < band.images; ++image) {
          const int64_t start = (band.image + image) * shape.groups * staging.made * plane;
          emit(epilogue, channels, plane, start + band.row * columns,
               sums.of(worker) + image * plane * plan.width + offset, plan.width,
               band.rows * columns);
        }
      });
    }
  };
  for_each_piece(call, staging.bands.count() * plan.sets, plan.panels, panel_work(shape, staging),
                 run);
  return true;
}

// The same tile with its tables swapped: the rows are a filter's elements, and the sum is over
// pixels.
template <class T>
bool weight_gradient(const OarlockCall* call, const Convolution& shape, const T* y_grad, const T* x,
                     T* output) {
  // The bands fix the order of summation, so they must not depend on the thread count.
  Staging<T> staging(shape, false, 2);
  const LanePlan<T>& plan = staging.plan;
  const int64_t filter_size = shape.channels * shape.taps();
  const int64_t panel_size = filter_size * plan.width;
  const int64_t slab_size = plan.sets * plan.panels * panel_size;
  const int64_t bands = staging.bands.count();
  const int64_t slabs =
      std::clamp<int64_t>(kSlabBytes / sizeof(T) / slab_size, 1, std::min(bands, kMostSlabs));
  const PerWorker<T> staged(call, staging.size());
  const PerWorker<T> gradients(call, staging.most_pixels() * plan.width);
  T* const sums = scratch<T>(call, slabs * slab_size);
  auto* const places = scratch<int64_t>(call, filter_size);
  Tables<T> tables;
  if (staged.data == nullptr || gradients.data == nullptr || sums == nullptr || places == nullptr ||
      !staging.stage.prepare(call) || !tables.fill(call, shape, staging)) {
    return false;
  }
  for (int64_t i = 0; i < filter_size; ++i) places[i] = i * plan.width;

  const int64_t columns = shape.across.windows;
  const int64_t plane = shape.down.windows * columns;
  const auto run = [&](int64_t piece, int64_t first_panel, int64_t end_panel, int worker) {
    const int64_t slab = piece / plan.sets;
    const int64_t set = piece % plan.sets;
    const int64_t first = slab * bands / slabs;
    T* const right = gradients.of(worker);
    if (plan.is_half_used(end_panel - 1)) std::fill_n(right, gradients.pitch, 0);
    for (int64_t index = first; index < (slab + 1) * bands / slabs; ++index) {
      const Band band = staging.bands[index];
      const int64_t pixels = band.rows * columns;
      staging.fill(staged.of(worker), x, band, set);
      for (int64_t panel = first_panel; panel < end_panel; ++panel) {
        plan.for_each_vector_of(set, panel, [&](Channels channels, int64_t offset) {
          for (int64_t image = 0; image < band.images; ++image) {
            const T* planes = y_grad + (band.image + image) * shape.groups * shape.filters * plane;
            copy_in(right + image * pixels * plan.width + offset, plan.width,
                    channels.of(planes, plane).from(band.row * columns), pixels);
          }
        });
        sum_taps<T>(
            plan.panel,
            {staged.of(worker), tables.taps, filter_size, tables.pixels, band.images * pixels,
             right, sums + (piece * plan.panels + panel) * panel_size, places, index > first});
      }
    }
  };
  for_each_piece(call, slabs * plan.sets, plan.panels,
                 capped_product({panel_work(shape, staging), bands / slabs}), run);

  parallel_each(call, plan.sets * plan.panels, (slabs + 2) * panel_size, [&](int64_t index, int) {
    T* const total = sums + index * panel_size;
    for (int64_t slab = 1; slab < slabs; ++slab) {
      for (int64_t i = 0; i < panel_size; i += kLanes<T>) {
        store(total + i, load(total + i) + load(total + slab * slab_size + i));
      }
    }
    plan.for_each_vector_of(
        index / plan.panels, index % plan.panels, [&](Channels channels, int64_t offset) {
          copy_out(channels.of(output, filter_size), filter_size, total + offset, plan.width);
        });
  });
  return true;
}

template bool convolve(const OarlockCall*, const Convolution&, bool, const float*,
                       const Epilogue<float>&);
template bool convolve(const OarlockCall*, const Convolution&, bool, const double*,
                       const Epilogue<double>&);
template bool weight_gradient(const OarlockCall*, const Convolution&, const float*, const float*,
                              float*);
template bool weight_gradient(const OarlockCall*, const Convolution&, const double*, const double*,
                              double*);

}  // namespace oarlock_cpu
