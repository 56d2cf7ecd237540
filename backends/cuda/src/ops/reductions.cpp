// Reductions and scans. Each names its reducer in reducers.cuh.
#include <cmath>
#include <optional>

#include "launch/map.h"
#include "launch/reducer.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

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

enum class Finish : uint8_t { kAsItIs, kMean, kVariance, kDeviation };

Table::Run reduction(const std::string& type, const DType& dtype, Finish finish) {
  return [finish, reducer = Reducer(type, dtype.itemsize),
          copier = Copier(dtype.itemsize)](const Job& job) {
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
      return reducer.reduce(job, LineLayout::contiguous({results, 0, 1}), true, arguments, states);
    AxisGroups groups(x, axes);
    std::optional<Packed> packed;
    if (!groups.find_lines()) {
      arguments.input = packed.emplace(job, copier, x).tensor().data;
      groups = AxisGroups(packed->tensor(), axes);
    }
    for (; !groups.is_one_pass(); groups = groups.without_last_reduced()) {
      reducer.reduce(job, *groups.find_lines(), false, arguments, states);
    }
    reducer.reduce(job, *groups.find_lines(), true, arguments, states);
  };
}

Table::Run scan(const std::string& reducer, const DType& dtype) {
  return [totals = Reducer(reducer, dtype.itemsize),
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
      totals.reduce_once(job, first_pass, states);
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
  Reducer("Sum<f16>", 2).of_columns(8);
  Reducer("Position<f32, true>", 4).of_columns(4);
  table.add("cumulative_sum", DType::kOrdered, 0,
            [](const DType& dtype) { return scan(instance("Sum", dtype.type), dtype); });
  table.add("cumulative_prod", DType::kOrdered, 0,
            [](const DType& dtype) { return scan(instance("Prod", dtype.type), dtype); });
}

}  // namespace oarlock_cuda
