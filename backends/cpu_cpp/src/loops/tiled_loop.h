// A tensor is cut into tiles. Where an input's tile is not contiguous it is first copied to a
// buffer that stays in the L1 cache, so each op needs one contiguous loop and no more.
#pragma once

#include <utility>

#include "loops/axes.h"
#include "loops/tile_copy.h"
#include "support/call.h"

namespace oarlock_cpu {

template <int MostInputs>
class TiledLoop {
 public:
  static constexpr int kTensors = 1 + MostInputs;
  // The output and then the inputs, which have its shape. Null after the last.
  using Tensors = std::array<const OarlockTensor*, kTensors>;
  using Rows = std::array<const void*, MostInputs>;

  explicit TiledLoop(const Tensors& tensors) : tensors_(tensors) {
    while (count_ < kTensors && tensors[count_] != nullptr) {
      widest_ = std::max(widest_, itemsize_of(*tensors[count_++]));
    }
    for (int axis = 0; axis < tensors[0]->ndim; ++axis) {
      typename Axes<kTensors>::Offsets strides{};
      for (int i = 0; i < count_; ++i) strides[i] = tensors[i]->strides[axis];
      outer_.add(tensors[0]->shape[axis], strides);
    }
    outer_.simplify();
    columns_ = outer_.take_innermost();
    const int across = find_transposed_axis();
    is_transposed_ = across >= 0;
    rows_ = is_transposed_ ? outer_.take(across) : outer_.take_innermost();
    // If every input is transposed, it is less work to transpose the result.
    buffers_output_ = is_transposed_ && count_ > 2 && rows_.length >= kShortRow &&
                      std::all_of(&rows_.strides[1], rows_.strides.data() + count_,
                                  [](int64_t stride) { return stride == 0 || stride == 1; });
    if (buffers_output_) std::swap(rows_, columns_);
    joins_rows_ = columns_.length < kShortRow || (columns_.length < kShortRepeatedRow &&
                                                  rows_.length >= kManyRows && only_repeats_rows());
  }

  int count() const { return count_; }

  // Bit `i` says that tensor `i` holds one value all along a row.
  unsigned repeated() const {
    unsigned repeated = 0;
    for (int i = 1; i < count_; ++i) {
      // Where rows run as one, the value must not change from row to row either.
      const bool holds = !joins_rows_ || rows_.strides[i] == 0;
      if (columns_.strides[i] == 0 && holds) repeated |= 1U << i;
    }
    return repeated;
  }

  // Calls `line(output, inputs, count)` on contiguous stretches. Of the repeated tensors that have
  // a bit in `constants`, it gets a single element. `cost` is the work for each element.
  template <class Line>
  void run(const OarlockCall* call, int cost, unsigned constants, Line line) {
    for_each_tile(call, cost, repeated() != constants,
                  [&](Tiles& tiles, int64_t rows, int64_t columns, Buffer* buffers) {
                    if (buffers_output_)
                      return run_transposed(tiles, rows, columns, buffers, constants, line);
                    run_lines(tiles, rows, columns, buffers, constants, line);
                  });
  }

  // Copies the one input. Only here may the output have any strides.
  void copy(const OarlockCall* call) {
    for_each_tile(call, 1, repeated() != 0,
                  [&](Tiles& tiles, int64_t rows, int64_t columns, Buffer* /*buffers*/) {
                    copy_tile(tiles[0], tiles[1], rows, columns, widest_);
                  });
  }

 private:
  static constexpr int64_t kBufferBytes = 16384;
  static constexpr int64_t kRepeatBytes = 4096;  // For a buffer that only repeats one value.
  static constexpr int64_t kShortRow = 48;  // Shorter rows are gathered, several to one stretch.
  // So are these, if there are many and one gathered tile serves them all, as for a bias.
  static constexpr int64_t kShortRepeatedRow = 128;
  static constexpr int64_t kManyRows = 256;
  static constexpr int64_t kTransposedRows = 128;
  static constexpr int64_t kTransposedRowBytes = 512;

  using Tiles = std::array<Tile, kTensors>;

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

  bool only_repeats_rows() const {
    for (int i = 1; i < count_; ++i) {
      const bool is_dense = columns_.strides[i] == 1 && rows_.strides[i] == columns_.length;
      if (!is_dense && rows_.strides[i] != 0) return false;
    }
    return true;
  }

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

  void choose_tile(bool repeats_in_buffer) {
    const int64_t capacity = kBufferBytes / widest_;
    int64_t widest_tile = capacity;
    if (buffers_output_ && !joins_rows_ && !repeats_in_buffer) {
      // No input needs a buffer, so both reads and writes can have runs that prefetchers follow.
      tile_columns_ = std::min(columns_.length, kTransposedRowBytes / widest_);
      tile_rows_ = std::min(rows_.length, kTransposedRows);
      return;
    }
    if (is_transposed_) {
      widest_tile = capacity / std::min<int64_t>(rows_.length, 128 / widest_);
    } else if (repeats_in_buffer) {
      widest_tile = kRepeatBytes / widest_;
    }
    tile_columns_ = std::min(columns_.length, widest_tile);
    tile_rows_ = std::min(rows_.length, capacity / tile_columns_);
    if (!is_transposed_ && tile_columns_ < columns_.length) tile_rows_ = 1;
  }

  template <class Body>
  void for_each_tile(const OarlockCall* call, int cost, bool repeats_in_buffer, Body body) {
    choose_tile(repeats_in_buffer);
    const int64_t across = ceil_div(columns_.length, tile_columns_);
    const int64_t down = ceil_div(rows_.length, tile_rows_);
    const int64_t work = tile_rows_ * tile_columns_ * cost * widest_ / 4;
    const auto run_range = [&](int64_t begin, int64_t end, int /*worker*/) {
      Buffer buffers[kTensors];
      for (int64_t index = begin; index < end; ++index) {
        const int64_t row = index / across % down * tile_rows_;
        const int64_t column = index % across * tile_columns_;
        Tiles tiles = tiles_at(index / across / down, row, column);
        body(tiles, std::min(tile_rows_, rows_.length - row),
             std::min(tile_columns_, columns_.length - column), buffers);
      }
    };
    parallel_for(call, outer_.size() * down * across, grain_for(work), run_range);
  }

  Tiles tiles_at(int64_t outer, int64_t row, int64_t column) const {
    const auto offsets = outer_.offsets(outer);
    Tiles tiles{};
    for (int i = 0; i < count_; ++i) {
      const int64_t offset = offsets[i] + row * rows_.strides[i] + column * columns_.strides[i];
      tiles[i] = {data_of<char>(tensors_[i]) + offset * itemsize_of(*tensors_[i]), rows_.strides[i],
                  columns_.strides[i]};
    }
    return tiles;
  }

  template <class Line>
  [[gnu::noinline]] void run_transposed(Tiles& tiles, int64_t rows, int64_t columns,
                                        Buffer* buffers, unsigned constants,
                                        const Line& line) const {
    alignas(64) char results[kTransposedRows * (kTransposedRowBytes + 64)];
    const int itemsize = itemsize_of(*tensors_[0]);
    // A spare cache line keeps the rows from competing for a few sets of the cache.
    const bool is_padded = rows <= kTransposedRows && columns * itemsize == kTransposedRowBytes;
    const Tile target =
        std::exchange(tiles[0], {results, columns + (is_padded ? 64 / itemsize : 0), 1});
    run_lines(tiles, rows, columns, buffers, constants, line);
    copy_tile(transposed(target), transposed(tiles[0]), columns, rows, itemsize);
  }

  template <class Line>
  void run_lines(Tiles& tiles, int64_t rows, int64_t columns, Buffer* buffers, unsigned constants,
                 const Line& line) const {
    const bool as_one_row = joins_rows_ && tiles[0].row_stride == columns;
    for (int i = 1; i < count_; ++i) {
      Tile& tile = tiles[i];
      if ((constants >> i & 1) != 0) continue;
      if (tile.column_stride == 1 && (!as_one_row || tile.row_stride == columns)) continue;
      const bool rows_repeat = tile.row_stride == 0 && !as_one_row;
      tile = {buffers[i].fill(tile, rows_repeat ? 1 : rows, columns, itemsize_of(*tensors_[i])),
              rows_repeat ? 0 : columns, 1};
    }
    char* output = const_cast<char*>(static_cast<const char*>(tiles[0].data));
    Rows inputs{};
    std::array<int64_t, kTensors> pitches{};  // In bytes.
    for (int i = 0; i < count_; ++i) pitches[i] = tiles[i].row_stride * itemsize_of(*tensors_[i]);
    for (int i = 1; i < count_; ++i) inputs[i - 1] = tiles[i].data;
    if (as_one_row) return line(output, inputs, rows * columns);
    for (int64_t row = 0; row < rows; ++row, output += pitches[0]) {
      line(output, inputs, columns);
      for (int i = 1; i < kTensors; ++i)
        inputs[i - 1] = static_cast<const char*>(inputs[i - 1]) + pitches[i];
    }
  }

  Tensors tensors_;
  int count_ = 0;
  int widest_ = 1;
  bool is_transposed_;
  bool buffers_output_;
  bool joins_rows_;
  Axes<kTensors> outer_;
  typename Axes<kTensors>::Axis rows_;
  typename Axes<kTensors>::Axis columns_;
  int64_t tile_rows_ = 0;
  int64_t tile_columns_ = 0;
};

}  // namespace oarlock_cpu
