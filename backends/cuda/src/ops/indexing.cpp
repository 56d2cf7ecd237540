#include "launch/map.h"
#include "launch/sorter.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

// A kernel that copies units, for each size of unit.
template <class Arguments>
class ByUnit {
 public:
  explicit ByUnit(const char* name) {
    for (int bytes = 1; bytes <= kPackBytes; bytes *= 2) {
      kernels_.emplace_back("indexing.cuh", instance(name, bits_type(bytes)));
    }
  }

  void launch(const Job& job, i64 unit, const Arguments& arguments) const {
    kernels_[ceil_log2(unit)].launch(job.gpu, ceil_div(arguments.count, kThreads), arguments);
  }

 private:
  std::vector<Kernel<Arguments>> kernels_;
};

// The widest unit, up to `unit`, of which some bytes at an address are a whole number.
i64 fitting_unit(i64 unit, const void* data, i64 bytes) {
  const u64 bits = unit | reinterpret_cast<uintptr_t>(data) | bytes;
  return i64(bits & -bits);
}

void gather(const Job& job, const ByUnit<GatherArguments>& kernels, const OarlockTensor& x,
            const OarlockTensor& indices, i64 axis) {
  const AroundAxis shape = around_axis(x, axis);
  const i64 bytes = shape.inner * itemsize_of(x);
  const i64 unit = fitting_unit(kPackBytes, x.data, bytes);
  Cleared<GatherArguments> arguments;
  arguments.input = x.data;
  arguments.indices = static_cast<const i64*>(indices.data);
  arguments.output = job.output().data;
  arguments.width = divisor_for(bytes / unit);
  arguments.chosen = divisor_for(size_of(indices));
  arguments.count = shape.outer * arguments.chosen.value * arguments.width.value;
  arguments.length = shape.length;
  arguments.alarm = job.alarm;
  kernels.launch(job, unit, arguments);
}

Table::Run index_add(const DType& dtype) {
  return [copier = Copier(dtype.itemsize), sorter = Sorter("ByIndex", 8),
          kernel = Kernel<IndexAddArguments>(
              "indexing.cuh", instance("IndexAdd", wrapping_type(dtype)))](const Job& job) {
    copier.copy(job, job.output(), job.input(0));
    const i64 chosen = size_of(job.input(1));
    if (chosen == 0) return;
    const AroundAxis shape = around_axis(job.output(), job.attribute("axis").integer);
    Cleared<SortArguments> sorting;
    sorting.input = job.input(1).data;
    sorting.limit = shape.length;
    sorting.alarm = job.alarm;
    const Scratch entries = sorter.sort(job, {1, chosen, 1}, sorting);
    const IndexAddArguments arguments{
        entries.data(),           job.input(2).data,   job.output().data, size_of(job.input(2)),
        divisor_for(shape.inner), divisor_for(chosen), shape.length};
    kernel.launch(job.gpu, ceil_div(arguments.count, kThreads), arguments);
  };
}

void concat(const Job& job, const ByUnit<ConcatArguments>& kernels) {
  const i64 axis = job.attribute("axis").integer;
  const AroundAxis shape = around_axis(job.output(), axis);
  const i64 slice_bytes = shape.inner * itemsize_of(job.output());
  const auto row_bytes = [&](int part) { return job.input(part).shape[axis] * slice_bytes; };
  i64 unit = kPackBytes;
  for (int part = 0; part < job.call.num_inputs; ++part)
    unit = fitting_unit(unit, job.input(part).data, row_bytes(part));

  char* output = static_cast<char*>(job.output().data);
  for (int first = 0; first < job.call.num_inputs; first += kConcatParts) {
    Cleared<ConcatArguments> arguments;
    i64 width = 0;
    for (int i = 0; i < std::min(kConcatParts, job.call.num_inputs - first); ++i) {
      arguments.parts[i] = job.input(first + i).data;
      arguments.starts[i + 1] = width += row_bytes(first + i) / unit;
    }
    if (width == 0) continue;
    arguments.output = output;
    arguments.count = shape.outer * width;
    arguments.width = divisor_for(width);
    arguments.output_width = shape.length * slice_bytes / unit;
    kernels.launch(job, unit, arguments);
    output += width * unit;
  }
}

}  // namespace

void add_indexing(Table& table) {
  const ByUnit<GatherArguments> gathers("Gather");
  const ByUnit<ConcatArguments> concats("Concat");
  const auto add_for_all = [&](const char* op, uint32_t flags, const Table::Run& run) {
    table.add(op, DType::kAny, flags, [&](const DType& /*dtype*/) { return run; });
  };
  add_for_all("take", Table::kMayFault, [=](const Job& job) {
    gather(job, gathers, job.input(0), job.input(1), job.attribute("axis").integer);
  });
  add_for_all("embedding", Table::kMayFault,
              [=](const Job& job) { gather(job, gathers, job.input(1), job.input(0), 0); });
  add_for_all("concat", 0, [=](const Job& job) { concat(job, concats); });
  table.add("index_add", DType::kReal, Table::kMayFault, index_add);
}

}  // namespace oarlock_cuda
