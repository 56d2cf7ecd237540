// A tensor is cut into tiles. Where an input's tile is not contiguous it is first copied to a
// buffer that stays in the L1 cache, so each op needs one contiguous loop and no more.
#include "loops/elementwise.h"

#include "loops/axes.h"
#include "loops/conversion.h"
#include "loops/tile_copy.h"

namespace oarlock_cpu {
namespace {

constexpr int kTensors = 1 + kMaxInputs;  // The output comes first.
constexpr int64_t kBufferBytes = 16384;
constexpr int64_t kRepeatBytes = 4096;  // For a buffer that only repeats one value.
constexpr int64_t kShortRow = 48;  // Shorter rows are gathered, several to one call of the loop.

using Tensors = std::array<const OarlockTensor*, kTensors>;

struct Choice {
  Loop loop;
  unsigned constants;  // Bit `i` says that it reads a single element of tensor `i`.
};

// `repeated` has a bit for each of the `count` tensors that holds one value all along a row.
Choice choose_loop(const Map& map, unsigned repeated, int count) {
  const unsigned others = (1U << count) - 4;
  if (map.others_constant != nullptr && (repeated & others) == others)
    return {map.others_constant, others};
  if (map.first_constant != nullptr && (repeated & 2) != 0) return {map.first_constant, 2};
  return {map.loop, 0};
}

bool needs_widening(const Map& map, const OarlockTensor& input) {
  return map.takes_halves && is_half(input);
}

// Runs a float32 loop on rows of half precision. A bool result needs no narrowing.
void run_widened(Choice choice, const Tensors& tensors, void* output, const Rows& inputs,
                 int64_t count) {
  constexpr int64_t kBlock = 512;
  alignas(64) float wide[kTensors][kBlock];
  const Loop widen = widening_loop(*tensors[1]);
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t length = std::min(kBlock, count - start);
    Rows rows{};
    for (int i = 1; i < kTensors && tensors[i] != nullptr; ++i) {
      const bool is_constant = (choice.constants >> i & 1) != 0;
      const auto* halves = static_cast<const uint16_t*>(inputs[i - 1]);
      widen(wide[i], {is_constant ? halves : halves + start}, is_constant ? 1 : length);
      rows[i - 1] = wide[i];
    }
    void* const target = static_cast<char*>(output) + start * itemsize_of(*tensors[0]);
    const bool narrows = is_half(*tensors[0]);
    choice.loop(narrows ? wide[0] : target, rows, length);
    if (narrows) narrowing_loop (*tensors[0])(target, {wide[0]}, length);
  }
}

// The copy of a tile, kept so that a broadcast input is not gathered again and again.
struct Buffer {
  const void* fill(Tile source, int64_t rows, int64_t columns, int itemsize) {
    if (source.data != origin || rows > filled_rows || columns != filled_columns) {
      copy_tile({bytes, columns, 1}, source, rows, columns, itemsize);
      origin = source.data;
      filled_rows = rows;
      filled_columns = columns;
    }
    return bytes;
  }

  alignas(64) char bytes[kBufferBytes];
  const void* origin = nullptr;
  int64_t filled_rows = 0;
  int64_t filled_columns = 0;
};

class TiledLoop {
 public:
  // A null `map` copies the one input.
  TiledLoop(const Map* map, const Tensors& tensors) : map_(map), tensors_(tensors) {
    while (count_ < kTensors && tensors[count_] != nullptr) {
      widest_ = std::max(widest_, itemsize_of(*tensors[count_++]));
    }
    for (int axis = 0; axis < tensors[0]->ndim; ++axis) {
      Axes<kTensors>::Offsets strides{};
      for (int i = 0; i < count_; ++i) strides[i] = tensors[i]->strides[axis];
      outer_.add(tensors[0]->shape[axis], strides);
    }
    outer_.simplify();
    columns_ = outer_.take_innermost();
    const int transposed = find_transposed_axis();
    rows_ = transposed >= 0 ? outer_.take(transposed) : outer_.take_innermost();
    unsigned repeated = 0;
    for (int i = 1; i < count_; ++i) {
      // Short rows run as one, so there the value must not change from row to row either.
      const bool holds = columns_.length >= kShortRow || rows_.strides[i] == 0;
      if (columns_.strides[i] == 0 && holds) repeated |= 1U << i;
    }
    if (map != nullptr) {
      choice_ = choose_loop(*map, repeated, count_);
      widens_ = needs_widening(*map, *tensors[1]);
      cost_ = map->cost + (widens_ ? count_ * kHalfConversionCost : 0);
    }
    choose_tile(transposed >= 0, repeated != choice_.constants);
  }

  void run(const OarlockCall* call) const {
    const int64_t across = ceil_div(columns_.length, tile_columns_);
    const int64_t down = ceil_div(rows_.length, tile_rows_);
    const int64_t work = tile_rows_ * tile_columns_ * cost_ * widest_ / 4;
    const auto run_range = [&](int64_t begin, int64_t end, int /*worker*/) {
      Buffer buffers[kMaxInputs];
      for (int64_t index = begin; index < end; ++index) {
        run_tile(index / across / down, index / across % down * tile_rows_,
                 index % across * tile_columns_, buffers);
      }
    };
    parallel_for(call, outer_.size() * down * across, grain_for(work), run_range);
  }

 private:
  // The axis along which an input is contiguous, if the output is contiguous along another.
  int find_transposed_axis() const {
    for (int i = 1; i < count_; ++i) {
      if (std::abs(columns_.strides[i]) <= 1) continue;
      for (int axis = 0; axis < outer_.count(); ++axis) {
        if (outer_[axis].strides[i] == 1) return axis;
      }
    }
    return -1;
  }

  void choose_tile(bool is_transposed, bool repeats_in_buffer) {
    const int64_t capacity = kBufferBytes / widest_;
    int64_t widest_tile = capacity;
    if (is_transposed) {
      widest_tile = capacity / std::min<int64_t>(rows_.length, 128 / widest_);
    } else if (repeats_in_buffer) {
      widest_tile = kRepeatBytes / widest_;
    }
    tile_columns_ = std::min(columns_.length, widest_tile);
    tile_rows_ = std::min(rows_.length, capacity / tile_columns_);
    if (!is_transposed && tile_columns_ < columns_.length) tile_rows_ = 1;
  }

  void run_tile(int64_t outer, int64_t row, int64_t column, Buffer* buffers) const {
    const int64_t rows = std::min(tile_rows_, rows_.length - row);
    const int64_t columns = std::min(tile_columns_, columns_.length - column);
    const Axes<kTensors>::Offsets offsets = outer_.offsets(outer);
    std::array<Tile, kTensors> tiles{};
    for (int i = 0; i < count_; ++i) {
      const int64_t offset = offsets[i] + row * rows_.strides[i] + column * columns_.strides[i];
      tiles[i] = {data_of<char>(tensors_[i]) + offset * itemsize_of(*tensors_[i]), rows_.strides[i],
                  columns_.strides[i]};
    }
    if (map_ == nullptr) return copy_tile(tiles[0], tiles[1], rows, columns, widest_);

    const bool as_one_row = columns_.length < kShortRow && tiles[0].row_stride == columns;
    for (int i = 1; i < count_; ++i) {
      Tile& tile = tiles[i];
      if ((choice_.constants >> i & 1) != 0) continue;
      if (tile.column_stride == 1 && (!as_one_row || tile.row_stride == columns)) continue;
      const bool rows_repeat = tile.row_stride == 0 && !as_one_row;
      tile = {buffers[i - 1].fill(tile, rows_repeat ? 1 : rows, columns, itemsize_of(*tensors_[i])),
              rows_repeat ? 0 : columns, 1};
    }
    for (int64_t line = 0; line < (as_one_row ? 1 : rows); ++line) {
      const auto start = [&](int i) {
        return static_cast<const char*>(tiles[i].data) +
               line * tiles[i].row_stride * itemsize_of(*tensors_[i]);
      };
      Rows inputs{};
      for (int i = 1; i < count_; ++i) inputs[i - 1] = start(i);
      void* const output = const_cast<char*>(start(0));
      const int64_t count = as_one_row ? rows * columns : columns;
      if (widens_) {
        run_widened(choice_, tensors_, output, inputs, count);
      } else {
        choice_.loop(output, inputs, count);
      }
    }
  }

  const Map* map_;
  Choice choice_{nullptr, 0};
  Tensors tensors_;
  bool widens_ = false;
  int cost_ = 1;
  int count_ = 0;
  int widest_ = 1;
  Axes<kTensors> outer_;
  Axes<kTensors>::Axis rows_;
  Axes<kTensors>::Axis columns_;
  int64_t tile_rows_;
  int64_t tile_columns_;
};

bool is_one_value(const OarlockTensor& x) {
  return std::all_of(x.strides, x.strides + x.ndim, [](int64_t stride) { return stride == 0; });
}

}  // namespace

void run_map(const OarlockCall* call, const Map& map, const OarlockTensor& output,
             const Inputs& inputs) {
  const int64_t size = size_of(output);
  if (size < kWorkPerTask && size * map.cost < kWorkPerTask && !needs_widening(map, *inputs[0])) {
    // Small calls skip the planning, if one call of a loop does it all.
    Rows rows{};
    unsigned scattered = 0;
    unsigned repeated = 0;
    int count = 0;
    for (; count < kMaxInputs && inputs[count] != nullptr; ++count) {
      rows[count] = inputs[count]->data;
      if (is_contiguous(*inputs[count])) continue;
      scattered |= 2U << count;
      if (is_one_value(*inputs[count])) repeated |= 2U << count;
    }
    const Choice choice = choose_loop(map, repeated, 1 + count);
    if (choice.constants == scattered) return choice.loop(output.data, rows, size);
  }
  TiledLoop(&map, {&output, inputs[0], inputs[1], inputs[2]}).run(call);
}

void copy_tensor(const OarlockCall* call, const OarlockTensor& target,
                 const OarlockTensor& source) {
  const int64_t size = size_of(target);
  if (size == 0) return;
  if (size < kWorkPerTask && is_contiguous(target) && is_contiguous(source)) {
    std::memcpy(target.data, source.data, size * itemsize_of(target));
  } else {
    TiledLoop(nullptr, {&target, &source}).run(call);
  }
}

int32_t map_kernel(const OarlockCall* call) {
  Inputs inputs{};
  std::copy_n(call->inputs, call->num_inputs, inputs.begin());
  run_map(call, *static_cast<const Map*>(call->user_data), *call->outputs[0], inputs);
  return OARLOCK_OK;
}

}  // namespace oarlock_cpu
