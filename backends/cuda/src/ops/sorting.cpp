#include "launch/sorter.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

Table::Run sorting(const DType& dtype, bool gives_positions) {
  const int key_bytes = dtype.itemsize == 8 ? 8 : 4;
  const Sorter sorter(instance("ByValue", dtype.type), key_bytes);
  const Kernel<SortArguments> emit("sort.cuh", instance("EmitSorted", bits_type(key_bytes)));
  return [=](const Job& job) {
    const OarlockTensor& x = job.input(0);
    Cleared<SortArguments> arguments;
    arguments.input = x.data;
    arguments.descending = job.attribute("descending").integer != 0;
    const Scratch entries =
        sorter.sort(job, around_axis(x, job.attribute("axis").integer), arguments);
    arguments.target = job.output().data;
    arguments.itemsize = gives_positions ? 0 : itemsize_of(x);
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
  table.add(
      "sort", DType::kOrdered, 0, [](const DType& dtype) { return sorting(dtype, false); },
      decline_long_lines);
  table.add(
      "argsort", DType::kOrdered, 0, [](const DType& dtype) { return sorting(dtype, true); },
      decline_long_lines);
}

}  // namespace oarlock_cuda
