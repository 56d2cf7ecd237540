#include "launch/sorter.h"

#include "launch/lines.h"

namespace oarlock_cuda {

Sorter::Sorter(const std::string& order, int key_bytes)
    : key_bytes_(key_bytes),
      entry_bytes_(key_bytes == 8 ? 16 : 8),
      sort_tiles_("sort.cuh", instance("SortTiles", order)),
      merge_runs_("sort.cuh", instance("MergeRuns", bits_type(entry_bytes_ / 2))),
      count_digits_("radix.cuh", instance("CountDigits", bits_type(entry_bytes_ / 2))),
      scan_counts_("reduce.cuh", "Scan<Sum<u32>>"),
      scatter_digits_("radix.cuh", instance("ScatterDigits", bits_type(entry_bytes_ / 2))) {}

Scratch Sorter::sort(const Job& job, const AroundAxis& shape, SortArguments& arguments,
                     i64 wanted) const {
  arguments.lines = shape.outer * shape.inner;
  arguments.inner = divisor_for(shape.inner);
  // Indices have no more digits than their limit. A bad one's are all ones, and so it stays last.
  const int bits = arguments.limit > 0 ? ceil_log2(arguments.limit + 1) : 8 * key_bytes_;
  const int digits = int(ceil_div(bits, kDigitBits));
  const bool selects = wanted <= kSortTile / 4;
  // A merge and a digit each take a pass over the entries.
  const bool is_by_digits =
      !selects && shape.length <= INT32_MAX && ceil_log2(shape.length) - kSortTileBits >= digits;
  arguments.kept = selects ? i32(wanted) : kSortTile;
  arguments.run = is_by_digits ? 1 : kSortTile;
  Scratch entries = sort_tiles(job, shape.length, arguments);
  if (selects) {
    while (arguments.tiles.value > 1) entries = sort_tiles(job, arguments.kept_length, arguments);
  } else if (is_by_digits) {
    sort_digits(job, arguments, digits, entries);
  } else {
    merge(job, arguments, entries);
  }
  arguments.source = entries.data();
  arguments.length = divisor_for(shape.length);
  return entries;
}

Scratch Sorter::new_entries(const Job& job, const SortArguments& arguments) const {
  return {job.gpu, arguments.lines * arguments.kept_length, size_t(entry_bytes_)};
}

Scratch Sorter::sort_tiles(const Job& job, i64 length, SortArguments& arguments) const {
  arguments.length = divisor_for(length);
  arguments.tiles = divisor_for(ceil_div(length, kSortTile));
  arguments.segment_bits = std::min(ceil_log2(length), kSortTileBits);
  arguments.kept_length =
      length / kSortTile * arguments.kept + std::min<i64>(length % kSortTile, arguments.kept);
  Scratch entries = new_entries(job, arguments);
  arguments.target = entries.data();
  const i64 segments = arguments.lines * arguments.tiles.value;
  sort_tiles_.launch(job.gpu, ceil_div(segments, kSortTile >> arguments.segment_bits), arguments);
  arguments.source = entries.data();
  return entries;
}

void Sorter::merge(const Job& job, SortArguments& arguments, Scratch& entries) const {
  Scratch spare = arguments.tiles.value > 1 ? new_entries(job, arguments) : Scratch();
  for (; arguments.run < arguments.length.value; arguments.run *= 2) {
    arguments.source = entries.data();
    arguments.target = spare.data();
    merge_runs_.launch(job.gpu, arguments.lines * arguments.tiles.value, arguments);
    std::swap(entries, spare);
  }
}

void Sorter::sort_digits(const Job& job, const SortArguments& arguments, int digits,
                         Scratch& entries) const {
  Cleared<RadixArguments> pass;
  pass.length = arguments.length.value;
  pass.tiles = divisor_for(ceil_div(pass.length, kRadixTileBytes / entry_bytes_));
  const i64 blocks = arguments.lines * pass.tiles.value;
  Scratch spare = new_entries(job, arguments);
  const Scratch counts(job.gpu, blocks * kDigits, sizeof(u32));
  const Scratch totals(job.gpu, blocks * kDigits, sizeof(u32));
  Cleared<ScanArguments> scan;
  scan.lines = lines_for(LineLayout::contiguous({arguments.lines * kDigits, pass.tiles.value, 1}),
                         sizeof(u32), kScanRun);
  scan.input = counts.data();
  scan.output = totals.data();
  scan.is_packed = pass.tiles.value % kScanRun == 0;
  for (; pass.shift < digits * kDigitBits; pass.shift += kDigitBits) {
    pass.source = entries.data();
    pass.target = spare.data();
    pass.counts = static_cast<u32*>(counts.data());
    count_digits_.launch(job.gpu, blocks, pass);
    scan_counts_.launch(job.gpu, blocks_for(scan.lines), scan);
    pass.counts = static_cast<u32*>(totals.data());
    scatter_digits_.launch(job.gpu, blocks, pass);
    std::swap(entries, spare);
  }
}

}  // namespace oarlock_cuda
