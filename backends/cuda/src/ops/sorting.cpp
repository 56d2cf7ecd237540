#include "launch/sorter.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

enum class Ranking : uint8_t { kElements, kPositions, kTopPositions };

Table::Run sorting(const DType& dtype, Ranking ranking) {
  const Sorter sorter(instance("ByValue", dtype.type), dtype.itemsize);
  const Kernel<SortArguments> emit("sort.cuh", instance("EmitSorted", dtype.type));
  return [=](const Job& job) {
    const OarlockTensor& x = job.output();
    const bool is_top = ranking == Ranking::kTopPositions;
    const i64 axis = is_top ? x.ndim - 1 : job.attribute("axis").integer;
    Cleared<SortArguments> arguments;
    arguments.input = job.input(0).data;
    arguments.descending = job.attribute(is_top ? "largest" : "descending").integer != 0;
    const Scratch entries =
        sorter.sort(job, around_axis(job.input(0), axis), arguments, x.shape[axis]);
    arguments.target = x.data;
    arguments.results = divisor_for(x.shape[axis]);
    arguments.gives_positions = ranking != Ranking::kElements;
    emit.launch(job.gpu, ceil_div(size_of(x), kThreads), arguments);
  };
}

Table::Run searchsorted(const DType& dtype) {
  return [kernel =
              Kernel<SearchArguments>("sort.cuh", instance("Search", dtype.type))](const Job& job) {
    Cleared<SearchArguments> arguments;
    arguments.sorted = job.input(0).data;
    arguments.values = job.input(1).data;
    arguments.output = static_cast<i64*>(job.output().data);
    arguments.length = size_of(job.input(0));
    arguments.count = size_of(job.output());
    arguments.counts_ties = job.attribute("right").integer != 0;
    kernel.launch(job.gpu, ceil_div(arguments.count, kThreads), arguments);
  };
}

const char* decline_long_lines(const OarlockCall* call) {
  const OarlockTensor& x = *call->inputs[0];
  const bool is_long =
      std::any_of(x.shape, x.shape + x.ndim, [](int64_t length) { return length >= UINT32_MAX; });
  return is_long ? "positions must fit in 32 bits" : nullptr;
}

}  // namespace

void add_sorting(Table& table) {
  table.add("searchsorted", DType::kOrdered, 0, searchsorted);
  const auto add = [&](const char* op, Ranking ranking) {
    const auto make = [&](const DType& dtype) { return sorting(dtype, ranking); };
    table.add(op, DType::kOrdered, 0, make, decline_long_lines);
  };
  add("sort", Ranking::kElements);
  add("argsort", Ranking::kPositions);
  add("top_positions", Ranking::kTopPositions);
}

}  // namespace oarlock_cuda
