// Reductions and scans. Each names its reducer in reducers.cuh.
#include <cmath>
#include <optional>

#include "launch/lines.h"
#include "launch/map.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

using ReduceKernel = Kernel<ReduceArguments>;

struct ReduceKernels {
  explicit ReduceKernels(const std::string& reducer)
      : reducer(reducer), of_lines("reduce.cuh", instance("Reduce", reducer)) {}

  // Made on demand.
  ReduceKernel of_columns(int width) const {
    return {"reduce.cuh", instance("ReduceColumns", reducer, std::to_string(width))};
  }

  std::string reducer;
  ReduceKernel of_lines;
};

// A tensor's axes, outermost first, with neighbours merged where both are reduced or both are kept.
class AxisGroups {
 public:
  AxisGroups(const OarlockTensor& x, u64 reduced_axes) {
    Group axes[OARLOCK_MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < x.ndim; ++axis) {
      if (x.shape[axis] != 1)
        axes[rank++] = {x.shape[axis], x.strides[axis], (reduced_axes >> axis & 1) != 0};
    }
    // With no axis kept, elements may be taken in the order in which they lie in memory.
    if (std::all_of(axes, axes + rank, [](const Group& axis) { return axis.is_reduced; })) {
      std::sort(axes, axes + rank,
                [](const Group& a, const Group& b) { return a.stride > b.stride; });
    }
    std::for_each(axes, axes + rank, [&](const Group& axis) { append(axis); });
  }

  bool is_one_pass() const { return find_lines(true).has_value(); }

  // The lines along the last reduced group, if the others come to two evenly spaced axes.
  std::optional<LineLayout> find_lines(bool must_be_the_only = false) const {
    int position = count_ - 1;
    while (position >= 0 && !groups_[position].is_reduced) --position;
    const Group reduced = position >= 0 ? groups_[position] : Group{1, 1, true};
    AxisGroups kept;
    for (int i = 0; i < count_; ++i) {
      if (i == position) continue;
      if (groups_[i].is_reduced && must_be_the_only) return std::nullopt;
      kept.append({groups_[i].length, groups_[i].stride, false});
    }
    if (kept.count_ > 2) return std::nullopt;
    const Group inner = kept.count_ > 0 ? kept.groups_[kept.count_ - 1] : Group{1, 0, false};
    const Group outer = kept.count_ > 1 ? kept.groups_[0] : Group{1, 0, false};
    return LineLayout{
        {outer.length, reduced.length, inner.length}, outer.stride, reduced.stride, inner.stride};
  }

  // What is left once `find_lines` has been reduced to contiguous states.
  AxisGroups without_last_reduced() const {
    AxisGroups rest;
    int position = count_ - 1;
    while (!groups_[position].is_reduced) --position;
    i64 stride = 1;
    for (int i = 0; i < count_; ++i) stride *= i == position ? 1 : groups_[i].length;
    for (int i = 0; i < count_; ++i) {
      if (i != position)
        rest.append({groups_[i].length, stride /= groups_[i].length, groups_[i].is_reduced});
    }
    return rest;
  }

 private:
  struct Group {
    i64 length, stride;
    bool is_reduced;
  };

  AxisGroups() = default;

  void append(const Group& axis) {
    Group* last = count_ > 0 ? &groups_[count_ - 1] : nullptr;
    if (last != nullptr && last->is_reduced == axis.is_reduced &&
        last->stride == axis.stride * axis.length) {
      *last = {last->length * axis.length, axis.stride, axis.is_reduced};
    } else {
      groups_[count_++] = axis;
    }
  }

  Group groups_[OARLOCK_MAX_RANK];
  int count_ = 0;
};

// Launches one pass. If it writes states, they become the input of the next.
void reduce_once(const Job& job, const ReduceKernel& kernel, ReduceArguments& arguments,
                 Scratch& states, int columns = 1) {
  Scratch written;
  arguments.output = job.output().data;
  if (arguments.writes_states) {
    written =
        Scratch(job.gpu, arguments.lines.count * arguments.lines.chunks * columns, kLargestState);
    arguments.output = written.data();
  }
  kernel.launch(job.gpu, blocks_for(arguments.lines), arguments);
  states = std::move(written);
  arguments.input = states.data();
  arguments.reads_states = true;
}

// How many lines that lie side by side one thread should take.
int columns_at_once(const LineLayout& layout, const void* data, int itemsize) {
  constexpr int kMostColumns = 8;  // Each has a state, in registers.
  const int width = std::min(kPackBytes / itemsize, kMostColumns);
  const auto [outer, length, inner] = layout.shape;
  const bool fits = layout.inner_stride == 1 && is_aligned(data, i64{width} * itemsize) &&
                    (inner | layout.step | layout.outer_stride) % width == 0;
  return fits && outer * length * inner >= kWorthAKernel ? width : 1;
}

void reduce_lines(const Job& job, const ReduceKernels& kernels, LineLayout layout, bool is_last,
                  ReduceArguments& arguments, Scratch& states) {
  constexpr int kStateBytes = 8;
  constexpr int kStatesPerLane = 4;
  const AroundAxis shape = layout.shape;
  const int itemsize = arguments.reads_states ? kStateBytes : itemsize_of(job.input(0));
  const int columns =
      arguments.reads_states ? 1 : columns_at_once(layout, arguments.input, itemsize);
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
  reduce_once(job, columns > 1 ? kernels.of_columns(columns) : kernels.of_lines, arguments, states,
              columns);
  if (chunks == 1) return;
  reduce_lines(job, kernels, LineLayout::contiguous({shape.outer, chunks, shape.inner}), is_last,
               arguments, states);
}

enum class Finish : uint8_t { kAsItIs, kMean, kVariance, kDeviation };

Table::Run reduction(const std::string& reducer, const DType& dtype, Finish finish) {
  return
      [finish, kernels = ReduceKernels(reducer), copier = Copier(dtype.itemsize)](const Job& job) {
        const OarlockTensor& x = job.input(0);
        const OarlockAttribute& axis = job.attribute("axis");
        u64 axes = axis.kind == OARLOCK_ATTRIBUTE_INT ? u64{1} << axis.integer : 0;
        for (i64 i = 0; i < axis.count; ++i) axes |= u64{1} << axis.integers[i];

        const i64 results = size_of(job.output());
        const i64 terms = size_of(x) / results;
        Cleared<ReduceArguments> arguments;
        arguments.input = x.data;
        arguments.widens = itemsize_of(job.output()) == 8;
        arguments.takes_root = finish == Finish::kDeviation;
        arguments.divisor = finish == Finish::kAsItIs ? 1 : double(terms);
        if (finish > Finish::kMean) arguments.divisor -= job.attribute("correction").real;
        if (!(arguments.divisor > 0)) arguments.divisor = NAN;

        Scratch states;
        if (terms == 0)
          return reduce_lines(job, kernels, LineLayout::contiguous({results, 0, 1}), true,
                              arguments, states);
        AxisGroups groups(x, axes);
        std::optional<Packed> packed;
        if (!groups.find_lines()) {
          arguments.input = packed.emplace(job, copier, x).tensor().data;
          groups = AxisGroups(packed->tensor(), axes);
        }
        for (; !groups.is_one_pass(); groups = groups.without_last_reduced()) {
          reduce_lines(job, kernels, *groups.find_lines(), false, arguments, states);
        }
        reduce_lines(job, kernels, *groups.find_lines(), true, arguments, states);
      };
}

Table::Run scan(const std::string& reducer) {
  return [totals = ReduceKernel("reduce.cuh", instance("Reduce", reducer)),
          kernel = Kernel<ScanArguments>("reduce.cuh", instance("Scan", reducer))](const Job& job) {
    const OarlockTensor& x = job.input(0);
    const AroundAxis shape = around_axis(x, job.attribute("axis").integer);
    Cleared<ScanArguments> arguments;
    arguments.lines = lines_for(LineLayout::contiguous(shape), itemsize_of(x), kScanRun);
    cut_into_chunks(arguments.lines, job.gpu, kScanRun);
    Scratch states;
    if (arguments.lines.chunks > 1) {
      Cleared<ReduceArguments> first_pass;
      first_pass.lines = arguments.lines;
      first_pass.input = x.data;
      first_pass.writes_states = true;
      reduce_once(job, totals, first_pass, states);
    }
    arguments.input = x.data;
    arguments.output = job.output().data;
    arguments.totals = states.data();
    arguments.widens = itemsize_of(job.output()) == 8;
    arguments.is_packed = shape.inner == 1 && is_aligned(x.data, kPackBytes) &&
                          (shape.outer == 1 || shape.length % kScanRun == 0);
    kernel.launch(job.gpu, blocks_for(arguments.lines), arguments);
  };
}

}  // namespace

void add_reductions(Table& table) {
  // `option` is the reducer's second template argument, if any.
  const auto add = [&](const char* op, unsigned dtypes, const char* reducer, const char* option,
                       Finish finish = Finish::kAsItIs) {
    table.add(op, dtypes, OARLOCK_KERNEL_STRIDED, [&](const DType& dtype) {
      return reduction(
          option != nullptr ? instance(reducer, dtype.type, option) : instance(reducer, dtype.type),
          dtype, finish);
    });
  };
  add("sum", DType::kOrdered, "Sum", nullptr);
  add("prod", DType::kOrdered, "Prod", nullptr);
  add("mean", DType::kFloat, "Sum", nullptr, Finish::kMean);
  add("mean", DType::kInteger | DType::kBool, "Sum", "f64", Finish::kMean);
  add("var", DType::kOrdered, "Spread", nullptr, Finish::kVariance);
  add("std", DType::kOrdered, "Spread", nullptr, Finish::kDeviation);
  add("max", DType::kOrdered, "Extreme", "true");
  add("min", DType::kOrdered, "Extreme", "false");
  add("any", DType::kBool, "Extreme", "true");
  add("all", DType::kBool, "Extreme", "false");
  add("argmax", DType::kOrdered, "Position", "true");
  add("argmin", DType::kOrdered, "Position", "false");
  // So that `--compile-only` has some of those that are made on demand.
  ReduceKernels("Sum<f16>").of_columns(8);
  ReduceKernels("Position<f32, true>").of_columns(4);
  table.add("cumulative_sum", DType::kOrdered, 0,
            [](const DType& dtype) { return scan(instance("Sum", dtype.type)); });
  table.add("cumulative_prod", DType::kOrdered, 0,
            [](const DType& dtype) { return scan(instance("Prod", dtype.type)); });
}

}  // namespace oarlock_cuda
