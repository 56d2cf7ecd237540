// Tiling a convolution into bands of rows, and staging them through the cache.
#pragma once

#include <cinttypes>
#include <cstdio>
#include <numeric>

#include "images/convolution.h"
#include "images/lanes.h"
#include "images/tap_sums.h"

namespace oarlock_cpu {

// Multiplies sizes, saturating at a value that no allocation can satisfy and that is safe to add a
// few times.
inline int64_t capped_product(std::initializer_list<int64_t> factors) {
  constexpr int64_t kCap = int64_t{1} << 50;
  int64_t total = 1;
  for (const int64_t factor : factors) {
    if (__builtin_mul_overflow(total, factor, &total) || total > kCap) return kCap;
  }
  return total;
}

// Scratch memory with a share for each thread.
template <class T>
struct PerWorker {
  PerWorker(const OarlockCall* call, int64_t count)
      : pitch(round_up(count + 1, 64)),
        data(scratch<T>(call, capped_product({pitch, call->num_threads}))) {}
  T* of(int worker) const { return data + worker * pitch; }

  int64_t pitch;
  T* data;
};

// A band: some rows of one image, or several whole images.
struct Band {
  int64_t image;
  int64_t images;
  int64_t row;
  int64_t rows;
};

// Bands of even size, each of which starts at a multiple of `step` rows.
class Bands {
 public:
  // Each has about `wanted` rows at most, and their number is a multiple of `multiple` if it can
  // be.
  Bands(int64_t images, int64_t rows, int64_t step, int64_t wanted, int64_t multiple)
      : images_(images), rows_(rows), step_(step), steps_(ceil_div(rows, step)) {
    if (wanted >= rows && images >= multiple) {
      batches_ = std::min(images, round_up(ceil_div(images, wanted / rows), multiple));
    } else {
      batches_ = images;
      const int64_t cuts = ceil_div(steps_, std::max<int64_t>(wanted / step, 1));
      cuts_ = std::min(steps_, round_up(cuts, multiple / std::gcd(images, multiple)));
    }
  }

  int64_t count() const { return batches_ * cuts_; }
  int64_t most_images() const { return ceil_div(images_, batches_); }
  int64_t most_rows() const { return std::min(rows_, ceil_div(steps_, cuts_) * step_); }

  Band operator[](int64_t index) const {
    const int64_t batch = index / cuts_;
    const int64_t cut = index % cuts_;
    const int64_t image = batch * images_ / batches_;
    const int64_t row = cut * steps_ / cuts_ * step_;
    return {image, (batch + 1) * images_ / batches_ - image, row,
            std::min(rows_, (cut + 1) * steps_ / cuts_ * step_) - row};
  }

 private:
  int64_t images_;
  int64_t rows_;
  int64_t step_;
  int64_t steps_;
  int64_t batches_;
  int64_t cuts_ = 1;
};

// The channels that one SIMD vector holds.
struct Channels {
  // In `data`, each channel has `size` elements.
  template <class T>
  Planes<T> of(T* data, int64_t size) const {
    return {data + first * size, step * size, count};
  }

  int64_t first;
  int64_t step;
  int64_t count;
};

// Assigns SIMD lanes to adjacent channels of one group or, if a group has too few, to adjacent
// groups. A set is the groups that are processed together.
template <class T>
class LanePlan {
 public:
  // Each group has `made` output channels.
  LanePlan(int64_t groups, int64_t made) : groups_(groups), made_(made) {
    const bool is_paired =
        4 * groups * round_up(made, kLanes<T>) > 5 * made * round_up(groups, kLanes<T>);
    const bool is_narrow = made <= kLanes<T> || (made > 2 * kLanes<T> && made <= 3 * kLanes<T>);
    panel = is_paired ? Panel::Paired : is_narrow ? Panel::Narrow : Panel::Wide;
    panel_vectors = panel == Panel::Wide ? 2 : 1;
    width = panel_vectors * kLanes<T>;
    sets = is_paired ? ceil_div(groups, kLanes<T>) : groups;
    panels = ceil_div(vectors(made), panel_vectors);
  }

  // How many vectors hold a set's channels, of which each group has `channels`.
  int64_t vectors(int64_t channels) const {
    return panel == Panel::Paired ? channels : ceil_div(channels, kLanes<T>);
  }
  // Where a channel is found among those vectors.
  int64_t offset(int64_t channel) const {
    return panel == Panel::Paired ? channel * kLanes<T> : channel;
  }
  // Past the last vector, the count is not positive.
  Channels lanes(int64_t set, int64_t vector, int64_t channels) const {
    if (panel == Panel::Paired) {
      const int64_t group = set * kLanes<T>;
      return {group * channels + vector, channels, std::min(kLanes<T>, groups_ - group)};
    }
    const int64_t first = vector * kLanes<T>;
    return {set * channels + first, 1, std::min(kLanes<T>, channels - first)};
  }
  bool is_half_used(int64_t index) const { return (index + 1) * panel_vectors > vectors(made_); }
  // Calls `visit(channels, offset)` for each vector of a panel that is in use.
  template <class Visit>
  void for_each_vector_of(int64_t set, int64_t index, Visit visit) const {
    for (int64_t i = 0; i < panel_vectors; ++i) {
      const Channels used = lanes(set, index * panel_vectors + i, made_);
      if (used.count > 0) visit(used, i * kLanes<T>);
    }
  }

  Panel panel;
  int64_t panel_vectors;
  int64_t width;
  int64_t sets;
  int64_t panels;  // In each set.

 private:
  int64_t groups_;
  int64_t made_;
};

// Runs `body(piece, first_panel, end_panel, worker)`. The panels of a piece are shared out only if
// the pieces are too few to keep the threads even.
template <class Body>
void for_each_piece(const OarlockCall* call, int64_t pieces, int64_t panels, int64_t panel_work,
                    Body body) {
  const int64_t threads = call->num_threads;
  const int64_t parts =
      pieces >= 4 * threads ? 1 : std::min(panels, threads / std::gcd(pieces, threads));
  const int64_t work = capped_product({panel_work, ceil_div(panels, parts)});
  parallel_each(call, pieces * parts, work, [&](int64_t task, int worker) {
    const int64_t part = task / pieces;
    body(task % pieces, part * panels / parts, (part + 1) * panels / parts, worker);
  });
}

// A padded copy of some rows of an image, in which each pixel has `pitch` elements.
template <class T>
struct Stage {
  int64_t size() const { return capped_product({rows, columns, pitch}); }
  int64_t offset(int64_t row, int64_t column) const { return (row * columns + column) * pitch; }

  // Must come before `fill`. Returns false if memory ran out.
  bool prepare(const OarlockCall* call) {
    const int64_t used = std::min(rows, height);
    auto* table = scratch<int64_t>(call, used * width);
    places = table;
    for (int64_t row = 0; row < used && table != nullptr; ++row) {
      for (int64_t column = 0; column < width; ++column) *table++ = offset(row, left + column);
    }
    return places != nullptr;
  }

  // Fills one vector of each pixel of `count` rows, the first of which is row `top` of the planes.
  void fill(T* target, Planes<const T> planes, int64_t top, int64_t count) const {
    const int64_t begin = std::clamp<int64_t>(-top, 0, count);
    const int64_t end = std::clamp(height - top, begin, count);
    const auto clear = [target, step = pitch](int64_t from, int64_t to) {
      for (; from < to; from += step) store(target + from, Vec<T>(T(0)));
    };
    int64_t cleared = 0;
    for (int64_t row = begin; row < end; ++row) {
      clear(cleared, offset(row, left));
      cleared = offset(row, left + width);
    }
    clear(cleared, offset(count, 0));
    if (begin == end) return;
    interleave(planes.from((top + begin) * width), (end - begin) * width,
               [first = target + offset(begin, 0), table = places](int64_t i) {
                 return first + table[i];
               });
  }

  int64_t height;  // Of the image, as is the width.
  int64_t width;
  int64_t left;  // Columns of padding.
  int64_t rows;
  int64_t columns;
  int64_t pitch;
  const int64_t* places = nullptr;
};

// Finishes the sums of `count` pixels, `step` elements apart. The first is bound for `position` in
// the plane of channel 0, and each plane has `size` elements.
template <class T>
void emit(const Epilogue<T>& epilogue, Channels channels, int64_t size, int64_t position,
          const T* sums, int64_t step, int64_t count) {
  const auto gather = [&](const T* values, T absent) {
    T lanes[kLanes<T>];
    for (int64_t i = 0; i < kLanes<T>; ++i) {
      const bool is_given = values != nullptr && i < channels.count;
      lanes[i] = is_given ? values[channels.first + i * channels.step] : absent;
    }
    return load(lanes);
  };
  const Vec<T> scale = gather(epilogue.scale, 1);
  const Vec<T> bias = gather(epilogue.bias, 0);
  const Vec<T> floor(epilogue.relu ? T(0) : -kInfinity<T>);
  const T* residual = epilogue.residual;
  if (residual != nullptr) residual += channels.first * size + position;
  separate(
      channels.of(epilogue.output, size).from(position), count,
      [=](int64_t i) { return xsimd::fma(load(sums + i * step), scale, bias); },
      [=](auto at, int64_t start, Vec<T> values) {
        if (residual != nullptr) values += at.read(residual + start);
        return xsimd::select(values < floor, floor, values);
      });
}

// Lays out one panel of the weight with the axes (element of a filter, lane).
template <class T>
void pack_filters(T* packed, const T* weight, const Convolution& shape, const LanePlan<T>& plan,
                  int64_t index) {
  const int64_t size = shape.channels * shape.taps();
  if (plan.is_half_used(index % plan.panels)) std::fill_n(packed, size * plan.width, 0);
  plan.for_each_vector_of(index / plan.panels, index % plan.panels,
                          [&](Channels filters, int64_t offset) {
                            copy_in(packed + offset, plan.width, filters.of(weight, size), size);
                          });
}

// The cache key of a prepacked weight, whose layout depends on the number of groups.
struct Tag {
  Tag(const char* form, const Convolution& shape) {
    std::snprintf(text, sizeof text, "%s %" PRId64, form, shape.groups);
  }
  char text[40];
};

// Provides the packed weight: `size` elements for each panel, computed by `make(target, index,
// worker)`. A plan caches them if it can. Otherwise they are packed once if `reused`, or else on
// demand.
template <class T, class Make>
class PanelStore {
 public:
  PanelStore(const OarlockCall* call, const char* tag, int64_t count, int64_t size, bool reused,
             Make make)
      : size_(size), make_(make) {
    const auto make_all = [&](T* target) {
      parallel_each(call, count, 2 * size,
                    [&](int64_t index, int worker) { make(target + index * size, index, worker); });
    };
    if (tag != nullptr) all_ = kept<T>(call, 1, tag, count * size, make_all);
    if (all_ != nullptr) return;
    own_ = scratch<T>(call, (reused ? count : call->num_threads) * size);
    if (own_ == nullptr || !reused) return;
    make_all(own_);
    all_ = own_;
  }

  bool has_memory() const { return all_ != nullptr || own_ != nullptr; }

  const T* get(int64_t index, int worker) const {
    if (all_ != nullptr) return all_ + index * size_;
    make_(own_ + worker * size_, index, worker);
    return own_ + worker * size_;
  }

 private:
  int64_t size_;
  Make make_;
  const T* all_ = nullptr;
  T* own_ = nullptr;
};

}  // namespace oarlock_cpu
