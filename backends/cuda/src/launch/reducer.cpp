#include "launch/reducer.h"

namespace oarlock_cuda {

Reducer::Reducer(const std::string& type, int itemsize)
    : type_(type), itemsize_(itemsize), of_lines_("reduce.cuh", instance("Reduce", type)) {}

Kernel<ReduceArguments> Reducer::of_columns(int columns) const {
  return {"reduce.cuh", instance("ReduceColumns", type_, std::to_string(columns))};
}

int Reducer::columns_at_once(const LineLayout& layout, const void* data) const {
  constexpr int kMostColumns = 8;  // Each has a state, in registers.
  const int width = std::min(kPackBytes / itemsize_, kMostColumns);
  const auto [outer, length, inner] = layout.shape;
  const bool fits = layout.inner_stride == 1 && is_aligned(data, i64{width} * itemsize_) &&
                    (inner | layout.step | layout.outer_stride) % width == 0;
  return fits && outer * length * inner >= kWorthAKernel ? width : 1;
}

void Reducer::reduce(const Job& job, LineLayout layout, bool is_last, ReduceArguments& arguments,
                     Scratch& states) const {
  constexpr int kStateBytes = 8;
  constexpr int kStatesPerLane = 4;
  const AroundAxis shape = layout.shape;
  const int itemsize = arguments.reads_states ? kStateBytes : itemsize_;
  const int columns = arguments.reads_states ? 1 : columns_at_once(layout, arguments.input);
  int per_lane = arguments.reads_states ? kStatesPerLane : kPacksPerLane * kPackBytes / itemsize;
  if (columns > 1) {
    per_lane = kPacksPerLane;
    layout.shape.inner /= columns;
    layout.inner_stride = columns;
  }
  arguments.lines = lines_for(layout, itemsize * columns, per_lane);
  cut_into_chunks(arguments.lines, job.gpu, per_lane);
  const i64 chunks = arguments.lines.chunks;
  arguments.writes_states = chunks > 1 || !is_last;
  reduce_once(job, arguments, states, columns);
  if (chunks == 1) return;
  reduce(job, LineLayout::contiguous({shape.outer, chunks, shape.inner}), is_last, arguments,
         states);
}

void Reducer::reduce_once(const Job& job, ReduceArguments& arguments, Scratch& states,
                          int columns) const {
  const Lines& lines = arguments.lines;
  Scratch written;
  arguments.output = job.output().data;
  if (arguments.writes_states) {
    written = Scratch(job.gpu, lines.count * lines.chunks * columns, kLargestState);
    arguments.output = written.data();
  }
  (columns > 1 ? of_columns(columns) : of_lines_).launch(job.gpu, blocks_for(lines), arguments);
  states = std::move(written);
  arguments.input = states.data();
  arguments.reads_states = true;
}

}  // namespace oarlock_cuda
