#include "launch/sorter.h"

namespace oarlock_cuda {

Sorter::Sorter(const std::string& order, int key_bytes)
    : key_bytes_(key_bytes),
      sort_tiles_("sort.cuh", instance("SortTiles", order)),
      merge_runs_("sort.cuh", instance("MergeRuns", bits_type(key_bytes))) {}

Scratch Sorter::sort(const Job& job, const AroundAxis& shape, SortArguments& arguments) const {
  arguments.lines = shape.outer * shape.inner;
  arguments.length = divisor_for(shape.length);
  arguments.inner = divisor_for(shape.inner);
  arguments.tiles = divisor_for(ceil_div(shape.length, kSortTile));
  arguments.segment_bits = std::min(ceil_log2(shape.length), kSortTileBits);
  const i64 segments = arguments.lines * arguments.tiles.value;
  const auto new_entries = [&] {
    return Scratch(job.gpu, arguments.lines * shape.length, 2 * key_bytes_);
  };

  Scratch sorted = new_entries();
  arguments.target = sorted.data();
  sort_tiles_.launch(job.gpu, ceil_div(segments, kSortTile >> arguments.segment_bits), arguments);
  Scratch spare = shape.length > kSortTile ? new_entries() : Scratch();
  for (arguments.run = kSortTile; arguments.run < shape.length; arguments.run *= 2) {
    arguments.source = sorted.data();
    arguments.target = spare.data();
    merge_runs_.launch(job.gpu, segments, arguments);
    std::swap(sorted, spare);
  }
  arguments.source = sorted.data();
  return sorted;
}

}  // namespace oarlock_cuda
