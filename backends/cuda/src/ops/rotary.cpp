#include "launch/axes.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

Table::Run rotary(const DType& dtype) {
  return [kernel = Kernel<RotaryArguments>("rotary.cuh", instance("Rotary", dtype.type))](
             const Job& job) {
    constexpr int kTensors = RotaryArguments::kTensors;
    const OarlockTensor& output = job.output();
    const OarlockTensor* tensors[kTensors] = {&job.input(0), &job.input(1), &job.input(2), &output};
    const auto strides = [&](int axis, i64 steps) {
      Offsets<kTensors> found{};
      for (int i = 0; i < kTensors; ++i) found.of[i] = stride_from_end(tensors[i], axis) * steps;
      return found;
    };
    const bool is_interleaved = job.attribute("interleaved").integer != 0;
    const i64 half = length_from_end(output, -1) / 2;
    AxisList<kTensors> pairs;
    pairs.add(half, strides(-1, is_interleaved ? 2 : 1));
    for (int axis = -2; axis >= -output.ndim; --axis)
      pairs.add(length_from_end(output, axis), strides(axis, 1));

    Cleared<RotaryArguments> arguments;
    for (int i = 0; i < RotaryArguments::kOutput; ++i) arguments.inputs[i] = tensors[i]->data;
    arguments.output = output.data;
    arguments.partners = strides(-1, is_interleaved ? 1 : half);
    pairs.for_each_launch(arguments.pairs, [&](i64 count) {
      arguments.count = count;
      kernel.launch(job.gpu, ceil_div(count, kThreads), arguments);
    });
  };
}

}  // namespace

void add_rotary(Table& table) {
  table.add("fused_rotary", DType::kFloat, OARLOCK_KERNEL_STRIDED, rotary);
}

}  // namespace oarlock_cuda
