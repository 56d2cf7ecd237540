// Pixels times a panel of filters. The pixels are read where they lie, through a table of pointers.
#pragma once

#include "channels_last/ends.h"
#include "support/call.h"

namespace oarlock_cpu::channels_last {

inline constexpr int kTallestTile = 6;
inline constexpr int kUsualVectors = kVectorRegisters == 32 ? 4 : 2;
inline constexpr int kMostVectors = kVectorRegisters == 32 ? 4 : 3;

// Some filters, which are packed with the axes (element of a filter, filter).
struct FilterPanel {
  int64_t width() const { return vectors * kWidth; }
  // The first filter of a vector. The last vector overlaps the one before it, if there is one.
  int64_t start_of(int64_t vector) const {
    return filter + std::min(vector * kWidth, std::max<int64_t>(count - kWidth, 0));
  }

  int64_t group;
  int64_t filter;  // The first, counted through all groups.
  int64_t count;
  int64_t vectors;
  int64_t column;  // The sum of the widths of those before it.
};

// Cuts each group's filters into panels. One of a single vector is slow, so that is avoided.
class FilterPanels {
 public:
  FilterPanels(int64_t groups, int64_t filters)
      : groups_(groups),
        filters_(filters),
        vectors_(ceil_div(filters, kWidth)),
        each_(std::max(ceil_div(vectors_, kMostVectors), vectors_ / kUsualVectors)) {}

  int64_t count() const { return groups_ * each_; }
  int64_t columns() const { return groups_ * vectors_ * kWidth; }

  FilterPanel operator[](int64_t index) const {
    const int64_t group = index / each_;
    const int64_t first = index % each_ * vectors_ / each_;
    const int64_t vectors = (index % each_ + 1) * vectors_ / each_ - first;
    return {group, group * filters_ + first * kWidth,
            std::min(vectors * kWidth, filters_ - first * kWidth), vectors,
            (group * vectors_ + first) * kWidth};
  }

 private:
  int64_t groups_;
  int64_t filters_;
  int64_t vectors_;
  int64_t each_;
};

// Memory to prefetch in the course of a product.
struct Ahead {
  const float* start;
  int64_t count;
};

// A pixel's terms are `runs` runs of `length` elements.
struct Product {
  const float* const* sources;  // With the axes (pixel, run).
  int64_t shift;                // Added to each of those.
  int64_t pixels;
  int64_t runs;
  int64_t length;
  const float* weights;
  const int64_t* places;  // Of each pixel's first element in the output.
  Ahead ahead;
  int64_t fetched;  // Unless 0, the output is prefetched this far after each result.
};

// Finishes the sums as far as the clip.
void multiply(const Product& product, const FilterPanel& panel, const Epilogue& epilogue);

// The same for one filter, whose weights are contiguous. It suits layers with too few to fill a
// vector.
void multiply_by_filter(const Product& product, int64_t filter, const Epilogue& epilogue);

}  // namespace oarlock_cpu::channels_last
