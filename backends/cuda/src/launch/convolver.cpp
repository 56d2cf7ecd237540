#include "launch/convolver.h"

#include "launch/lines.h"

namespace oarlock_cuda {
namespace {

struct Tiling {
  i64 tiles(const ConvolutionArguments& a) const {
    return a.groups.value * ceil_div(a.group_rows.value, side) * ceil_div(a.columns.count, side);
  }

  int side;
  int resident_blocks;  // As many as a multiprocessor has registers for.
};

constexpr Tiling kSmallTiles{64, 4}, kLargeTiles{128, 2};
// With no more rows or columns than this, most of a tile would be empty.
constexpr i64 kThinProduct = 8;
// Fewer terms do not pay for storing and adding a partial sum. It is a whole number of slabs.
constexpr i64 kShortestChunk = 128;

Kernel<ConvolutionArguments> tiled_convolution(const DType& dtype, const Tiling& tiling) {
  return {"convolution.cuh", instance("TiledConvolution", dtype.type, std::to_string(tiling.side))};
}

// They load half as much for each term, but must be nearly as full, and have work for every block.
bool large_tiles_pay(const Gpu& gpu, const ConvolutionArguments& a) {
  const i64 tiles = kLargeTiles.tiles(a);
  return 3 * tiles < kSmallTiles.tiles(a) &&
         tiles * ceil_div(a.terms.count, 4 * kShortestChunk) >=
             i64{gpu.multiprocessors} * kLargeTiles.resident_blocks;
}

}  // namespace

Convolver::Convolver(const DType& dtype)
    : sum_bytes_(std::max(dtype.itemsize, 4)),
      direct_("convolution.cuh", instance("DirectConvolution", dtype.type)),
      small_tiles_(tiled_convolution(dtype, kSmallTiles)),
      finish_("convolution.cuh", instance("FinishConvolution", dtype.type)) {
  // In double precision, a large tile's sums would not fit in registers.
  if (sum_bytes_ == 4) large_tiles_ = tiled_convolution(dtype, kLargeTiles);
}

void Convolver::launch(Gpu& gpu, ConvolutionArguments arguments) const {
  arguments.column_count = short_divisor_for(arguments.columns.count);
  const bool is_thin =
      std::min(arguments.group_rows.value, arguments.columns.count) <= kThinProduct;
  const Grid grid = is_thin ? direct_grid(gpu, arguments) : tiled_grid(gpu, arguments);
  if (grid.chunks == 1) return grid.kernel.launch(gpu, grid.blocks, arguments);

  constexpr int kChunksPerLane = 8;
  const i64 results = i64{arguments.rows} * arguments.columns.count;
  const Scratch partial_sums(gpu, grid.chunks * results, sum_bytes_);
  arguments.partial_sums = partial_sums.data();
  grid.kernel.launch(gpu, grid.blocks, arguments);
  arguments.lines =
      lines_for(LineLayout::contiguous({1, grid.chunks, results}), sum_bytes_, kChunksPerLane);
  finish_.launch(gpu, blocks_for(arguments.lines), arguments);
}

Convolver::Grid Convolver::direct_grid(const Gpu& gpu, ConvolutionArguments& a) const {
  const i64 count = ceil_div(a.rows, kConvolutionRun) * a.columns.count;
  // Only the order of the strides matters: it says whether neighbouring threads share a sum.
  const bool shares_sums = a.images_run_along_terms || a.columns.count <= kThinProduct;
  const int per_lane = shares_sums ? 8 : 64;
  a.lines = lines_for({{1, a.terms.count, count}, 0, shares_sums ? 0 : 2, 1}, sum_bytes_, per_lane);
  cut_into_chunks(a.lines, gpu, per_lane);
  return {direct_, blocks_for(a.lines), a.lines.chunks};
}

Convolver::Grid Convolver::tiled_grid(const Gpu& gpu, ConvolutionArguments& a) const {
  const bool is_large = large_tiles_ && large_tiles_pay(gpu, a);
  const Tiling& tiling = is_large ? kLargeTiles : kSmallTiles;
  const i64 tiles = tiling.tiles(a);
  const i64 room = std::max<i64>(i64{gpu.multiprocessors} * tiling.resident_blocks / tiles, 1);
  const i64 terms = std::max<i64>(a.terms.count, 1);
  a.chunk_length = u32(ceil_div(terms, room * kShortestChunk) * kShortestChunk);
  a.row_tiles = short_divisor_for(ceil_div(a.group_rows.value, tiling.side));
  a.column_tiles = short_divisor_for(ceil_div(a.columns.count, tiling.side));
  const i64 chunks = ceil_div(terms, a.chunk_length);
  return {is_large ? *large_tiles_ : small_tiles_, tiles * chunks, chunks};
}

}  // namespace oarlock_cuda
