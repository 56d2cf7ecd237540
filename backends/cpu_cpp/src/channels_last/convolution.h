// Convolution of images of shape (N, H, W, C), in float32. A vector holds adjacent channels of a
// pixel, so nothing is transposed. The weight is the call's second input, and lies as conv2d's.
#pragma once

#include <utility>

#include "channels_last/products.h"
#include "images/bands.h"
#include "support/packing.h"

namespace oarlock_cpu::channels_last {

struct Layer {
  // The channels of a group, in `x` and in the output.
  int64_t read() const { return transposed ? shape.filters : shape.channels; }
  int64_t made() const { return transposed ? shape.channels : shape.filters; }

  Convolution shape;  // If `transposed`, that of the convolution from the output to `x`.
  bool transposed;
  const float* x;
  Prologue prologue;
  Epilogue epilogue;
};

// These return false if memory ran out. No result depends on the number of threads.

// Takes any layer, but a prologue only if `has_own_rows`.
bool convolve_directly(const OarlockCall* call, const Layer& layer);
// Whether each row of the output comes from the same row of `x` alone.
inline bool has_own_rows(const Layer& layer) {
  const Slide& down = layer.shape.down;
  return down.taps == 1 && down.stride == 1 && down.length == down.windows;
}

// The other methods take no prologue.
bool is_depthwise(const Layer& layer);
bool convolve_depthwise(const OarlockCall* call, const Layer& layer);

bool winograd_pays(const Layer& layer);
// Sets `is_done`, unless the data has outliers or infinities, which would spoil nearby outputs.
bool convolve_by_winograd(const OarlockCall* call, const Layer& layer, bool& is_done);

// What `fill(float*)` makes of the weight: kept if a plan can, and null if memory ran out.
template <class Fill>
const float* packed_weight(const OarlockCall* call, const char* tag, int64_t count, Fill fill,
                           OarlockUnpack unpack = nullptr) {
  if (const auto* found = kept_alone<float>(call, 1, tag, count + 1, fill, unpack)) return found;
  if (!restore(call, 1)) return nullptr;
  auto* const own = scratch<float>(call, count + 1);
  if (own != nullptr) fill(own);
  return own;
}

// What the padding is read from. Null if memory ran out.
inline const float* zeros(const OarlockCall* call, int64_t count) {
  auto* const data = scratch<float>(call, count + 1);
  if (data != nullptr) std::fill_n(data, count, 0.0F);
  return data;
}

// Cuts a layer into tasks, each of which is a block of pixels or tiles and some of the panels.
class Tasks {
 public:
  // A block has at most about `wanted` items, in multiples of `unit`. With `by_panels`, threads
  // share the weight, and otherwise the items.
  Tasks(const OarlockCall* call, int64_t items, int64_t wanted, int64_t unit, int64_t panels,
        bool by_panels)
      : items_(items), unit_(unit), units_(ceil_div(items, unit)), panels_(panels) {
    const int64_t threads = call->num_threads;
    blocks = ceil_div(items, wanted);
    if (!by_panels || panels < threads) blocks = round_up(blocks, threads);
    blocks = std::min(blocks, units_);
    const bool is_even = !by_panels && blocks >= threads;
    parts_ = is_even || threads == 1 ? 1 : std::min(panels, kPartsPerThread * threads);
  }

  int64_t start(int64_t block) const { return std::min(items_, block * units_ / blocks * unit_); }
  int64_t most_items() const { return std::min(items_, ceil_div(units_, blocks) * unit_); }

  // Calls `body(begin, end, first_panel, end_panel, worker)`, after `prepare(begin, end, worker)`
  // unless that worker has just had the same block. `work` is for one item and panel.
  template <class Prepare, class Body>
  bool run(const OarlockCall* call, int64_t work, Prepare prepare, Body body) const {
    const PerWorker<int64_t> latest(call, 1);
    if (latest.data == nullptr) return false;
    for (int worker = 0; worker < call->num_threads; ++worker) *latest.of(worker) = -1;
    // Each thread's share is one stretch of the panels, which it goes through for each block.
    const int64_t shares = std::gcd<int64_t>(parts_, call->num_threads);
    const int64_t each = parts_ / shares;
    work = capped_product({work, most_items(), ceil_div(panels_, parts_)});
    parallel_each(call, blocks * parts_, work, [&](int64_t task, int worker) {
      const int64_t block = task / each % blocks;
      const int64_t part = task / each / blocks * each + task % each;
      const int64_t begin = start(block);
      const int64_t end = start(block + 1);
      if (std::exchange(*latest.of(worker), block) != block) prepare(begin, end, worker);
      body(begin, end, part * panels_ / parts_, (part + 1) * panels_ / parts_, worker);
    });
    return true;
  }

  int64_t blocks;

 private:
  static constexpr int64_t kPartsPerThread = 8;

  int64_t items_;
  int64_t unit_;
  int64_t units_;
  int64_t panels_;
  int64_t parts_;
};

}  // namespace oarlock_cpu::channels_last
