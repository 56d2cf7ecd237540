// The ops behind `interpolate` and `pad`.
#include <string_view>

#include "image_arguments.h"
#include "launch/map.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

Table::Run resample(const DType& dtype) {
  const Kernel<ResampleArguments> kernel("resizing.cuh", instance("Resample", dtype.type));
  return [kernel](const Job& job) {
    const AroundAxis shape = around_axis(job.input(0), job.attribute("axis").integer);
    Cleared<ResampleArguments> arguments;
    arguments.input = job.input(0).data;
    arguments.positions = static_cast<const i64*>(job.input(1).data);
    arguments.weights = job.input(2).data;
    arguments.output = job.output().data;
    arguments.count = size_of(job.output());
    arguments.inner = divisor_for(shape.inner);
    arguments.results = divisor_for(job.input(1).shape[0]);
    arguments.length = shape.length;
    arguments.taps = job.input(1).shape[1];
    arguments.alarm = job.alarm;
    kernel.launch(job.gpu, ceil_div(arguments.count, kThreads), arguments);
  };
}

// A copy, in which each axis is followed by one that broadcasts. Those of length 1 are left out, so
// there are never too many.
Table::Run upsample_nearest(const DType& dtype) {
  return [copier = Copier(dtype.itemsize)](const Job& job) {
    const OarlockTensor &x = job.input(0), &y = job.output();
    int64_t shape[OARLOCK_MAX_RANK], x_strides[OARLOCK_MAX_RANK], y_strides[OARLOCK_MAX_RANK];
    int rank = 0;
    const auto append = [&](i64 length, i64 x_stride, i64 y_stride) {
      if (length == 1) return;
      shape[rank] = length;
      x_strides[rank] = x_stride;
      y_strides[rank++] = y_stride;
    };
    for (int axis = 0; axis < x.ndim; ++axis) {
      const i64 factor = y.shape[axis] / x.shape[axis];
      append(x.shape[axis], x.strides[axis], factor * y.strides[axis]);
      append(factor, 0, y.strides[axis]);
    }
    copier.copy(job, {y.data, y.device, rank, y.dtype, shape, y_strides, 0},
                {x.data, x.device, rank, x.dtype, shape, x_strides, 0});
  };
}

// From the innermost to the last that is padded. Neighbours that are not padded are merged.
std::vector<PadArguments::Axis> padded_axes(const OarlockCall& call) {
  const OarlockTensor &x = *call.inputs[0], &y = *call.outputs[0];
  const int64_t* widths = attribute_of(call, "widths").integers;
  std::vector<PadArguments::Axis> axes;
  i64 plain = 1;
  for (i64 axis = x.ndim - 1; axis >= 0; --axis) {
    if (x.shape[axis] == y.shape[axis]) {
      plain *= x.shape[axis];
      continue;
    }
    if (plain > 1) axes.push_back({divisor_for(plain), plain, 0});
    plain = 1;
    axes.push_back({divisor_for(y.shape[axis]), x.shape[axis], widths[2 * axis]});
  }
  return axes;
}

Table::Run bordered(const DType& dtype) {
  const Kernel<PadArguments> kernel("resizing.cuh", instance("Pad", bits_type(dtype.itemsize)));
  return [kernel](const Job& job) {
    const std::vector<PadArguments::Axis> axes = padded_axes(job.call);
    const std::string_view mode = job.attribute("mode").string;
    Cleared<PadArguments> arguments;
    arguments.input = job.input(0).data;
    arguments.value = job.input(1).data;
    arguments.output = job.output().data;
    arguments.count = size_of(job.output());
    std::copy(axes.begin(), axes.end(), arguments.axes);
    arguments.rank = i32(axes.size());
    arguments.mode = mode == "constant"    ? PadArguments::kConstant
                     : mode == "reflect"   ? PadArguments::kReflect
                     : mode == "replicate" ? PadArguments::kReplicate
                                           : PadArguments::kCircular;
    kernel.launch(job.gpu, ceil_div(arguments.count, kThreads), arguments);
  };
}

}  // namespace

void add_resizing(Table& table) {
  table.add("resample", DType::kFloat, Table::kMayFault, resample);
  table.add("upsample_nearest", DType::kFloat, OARLOCK_KERNEL_STRIDED, upsample_nearest);
  table.add("bordered", DType::kAny, 0, bordered, [](const OarlockCall* call) {
    return padded_axes(*call).size() > kPadRank ? "too many axes are padded" : nullptr;
  });
}

}  // namespace oarlock_cuda
