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

// Requires them to be contiguous.
Scratch sorted_indices(const Job& job, const Sorter& sorter, const OarlockTensor& indices,
                       i64 length) {
  Cleared<SortArguments> arguments;
  arguments.input = indices.data;
  arguments.limit = length;
  arguments.alarm = job.alarm;
  return sorter.sort(job, {1, size_of(indices), 1}, arguments);
}

Table::Run index_add(const DType& dtype) {
  return [copier = Copier(dtype.itemsize), sorter = Sorter("ByIndex", 8),
          kernel = Kernel<IndexAddArguments>(
              "indexing.cuh", instance("IndexAdd", wrapping_type(dtype)))](const Job& job) {
    copier.copy(job, job.output(), job.input(0));
    const i64 chosen = size_of(job.input(1));
    if (chosen == 0) return;
    const AroundAxis shape = around_axis(job.output(), job.attribute("axis").integer);
    const Scratch entries = sorted_indices(job, sorter, job.input(1), shape.length);
    const IndexAddArguments arguments{
        entries.data(),           job.input(2).data,   job.output().data, size_of(job.input(2)),
        divisor_for(shape.inner), divisor_for(chosen), shape.length};
    kernel.launch(job.gpu, ceil_div(arguments.count, kThreads), arguments);
  };
}

// In place it touches only the slices that it writes, so a step of decoding copies no cache.
class IndexCopier {
 public:
  explicit IndexCopier(const DType& dtype) : copier_(dtype.itemsize) {}

  void operator()(const Job& job) const {
    const OarlockTensor &output = job.output(), *indices = &job.input(1), *values = &job.input(2);
    const i64 axis = job.attribute("axis").integer, chosen = size_of(*indices);
    const bool sorts = chosen > kMostUnsorted;
    std::optional<Packed> own_indices, own_values;
    if (indices->data == output.data || (sorts && indices->strides[0] != 1))
      indices = &own_indices.emplace(job, index_copier_, *indices).tensor();
    if (values->data == output.data) values = &own_values.emplace(job, copier_, *values).tensor();
    if (job.input(0).data != output.data) copier_.copy(job, output, job.input(0));
    if (chosen == 0) return;

    const i64 length = output.shape[axis];
    const Scratch entries = sorts ? sorted_indices(job, sorter_, *indices, length) : Scratch();
    Cleared<IndexCopyArguments> arguments;
    arguments.entries = entries.data();
    arguments.indices = static_cast<const i64*>(indices->data);
    arguments.index_stride = indices->strides[0];
    arguments.values = values->data;
    arguments.output = output.data;
    arguments.count = 1;
    arguments.length = length;
    arguments.alarm = job.alarm;
    launch(job, *values, output.ndim - 1, axis, arguments);
  }

 private:
  static constexpr i64 kMostUnsorted = 32;  // So few are each compared with all later ones.

  // Adds the axes from `axis` outwards. One that a launch has no room for is looped over here.
  void launch(const Job& job, const OarlockTensor& values, i64 axis, i64 indexed,
              IndexCopyArguments& arguments) const {
    const i64 itemsize = itemsize_of(values);
    if (axis < 0) return kernels_.launch(job, itemsize, arguments);
    const i64 length = values.shape[axis], value_stride = values.strides[axis];
    const i64 output_stride = job.output().strides[axis];
    if (axis == indexed || (length > 1 && arguments.rank + (indexed < axis) < kMapRank)) {
      if (axis == indexed) arguments.indexed = arguments.rank;
      arguments.axes[arguments.rank++] = {divisor_for(length), value_stride, output_stride};
      arguments.count *= length;
      return launch(job, values, axis - 1, indexed, arguments);
    }
    for (i64 at = 0; at < length; ++at) {
      IndexCopyArguments part = arguments;
      part.values = static_cast<const char*>(part.values) + at * value_stride * itemsize;
      part.output = static_cast<char*>(part.output) + at * output_stride * itemsize;
      launch(job, values, axis - 1, indexed, part);
    }
  }

  Copier copier_, index_copier_{8};
  Sorter sorter_{"ByIndex", 8};
  ByUnit<IndexCopyArguments> kernels_{"IndexCopy"};
};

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
  table.add("index_copy", DType::kAny,
            OARLOCK_KERNEL_STRIDED | OARLOCK_KERNEL_IN_PLACE | OARLOCK_KERNEL_STRIDED_OUTPUT |
                Table::kMayFault,
            [](const DType& dtype) { return IndexCopier(dtype); });
}

}  // namespace oarlock_cuda
