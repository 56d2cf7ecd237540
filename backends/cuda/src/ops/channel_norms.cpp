// Batch norm, its gradient, and the op behind group and instance norm.
#include "image_arguments.h"
#include "launch/lines.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

// Fills in the operands, and gives the number of lines and their length.
using DescribeNorm = AroundAxis (*)(const Job&, ChannelNormArguments&);

AroundAxis by_channels(const Job& job, const OarlockTensor& x, ChannelNormArguments& a) {
  const auto [batch, channels, area] = around_axis(x, 1);
  a.x = x.data;
  a.run = divisor_for(std::max<i64>(area, 1));
  a.line_stride = area;
  a.run_stride = channels * area;
  a.groups = divisor_for(channels);
  a.group_size = 1;
  for (int i = 1; i < job.call.num_outputs; ++i) a.vectors[i - 1] = job.call.outputs[i]->data;
  return {1, batch * area, channels};
}

AroundAxis batch_norm(const Job& job, ChannelNormArguments& a) {
  a.mean = job.input(1).data;
  a.variance = job.input(2).data;
  a.weight = job.optional_data(3);
  a.bias = job.optional_data(4);
  return by_channels(job, job.input(0), a);
}

AroundAxis batch_norm_training(const Job& job, ChannelNormArguments& a) {
  a.weight = job.optional_data(1);
  a.bias = job.optional_data(2);
  return by_channels(job, job.input(0), a);
}

AroundAxis batch_norm_grad(const Job& job, ChannelNormArguments& a) {
  a.y_grad = job.input(0).data;
  a.mean = job.input(2).data;
  a.variance = job.input(3).data;
  a.weight = job.optional_data(4);
  return by_channels(job, job.input(1), a);
}

AroundAxis fused_group_norm(const Job& job, ChannelNormArguments& a) {
  const int64_t* shape = job.input(0).shape;
  a.x = job.input(0).data;
  a.weight = job.input(1).data;
  a.bias = job.input(2).data;
  a.run = divisor_for(shape[3]);
  a.line_stride = shape[2] * shape[3];
  a.run_stride = shape[3];
  a.groups = divisor_for(shape[1]);
  a.group_size = shape[2];
  a.channel_step = 1;
  return {1, a.line_stride, shape[0] * shape[1]};
}

// Returns whether the tensors allow it.
bool count_in_packs(ChannelNormArguments& a, AroundAxis& shape, int itemsize) {
  const auto fits = [&](const void* data) {
    return is_aligned(data, std::min(kChannelPack * itemsize, kPackBytes));
  };
  if (a.run.value % kChannelPack != 0 || !fits(a.x) || !fits(a.y_grad) || !fits(a.output))
    return false;
  a.run = divisor_for(a.run.value / kChannelPack);
  for (i64* count : {&a.line_stride, &a.run_stride, &shape.length}) *count /= kChannelPack;
  return true;
}

struct ChannelKernels {
  ChannelKernels(const char* name, const DType& dtype)
      : packed("channel_norms.cuh", instance(name, dtype.type, std::to_string(kChannelPack))),
        loose("channel_norms.cuh", instance(name, dtype.type, "1")) {}

  Kernel<ChannelNormArguments> packed, loose;
};

void normalise_channels(const Job& job, const ChannelKernels& kernels, DescribeNorm describe) {
  constexpr int kPerLane = 8;
  // Each block of the second launch reads the states of all the chunks of its lines.
  constexpr i64 kMostChunks = 256;
  Cleared<ChannelNormArguments> a;
  AroundAxis shape = describe(job, a);
  a.epsilon = job.attribute("epsilon").real;
  a.output = job.output().data;
  const int itemsize = itemsize_of(job.output());
  const auto& kernel = count_in_packs(a, shape, itemsize) ? kernels.packed : kernels.loose;
  const i64 step = a.run.value > 1 ? 1 : a.run_stride;
  a.lines = lines_for({shape, 0, step, a.line_stride}, itemsize, kPerLane);
  const i64 fewest_per_lane = ceil_div(shape.length, kMostChunks << a.lines.lane_bits);
  cut_into_chunks(a.lines, job.gpu, int(std::max<i64>(kPerLane, fewest_per_lane)));

  Scratch states;
  if (a.lines.chunks > 1 && describe != batch_norm) {
    states = Scratch(job.gpu, a.lines.count * a.lines.chunks, kLargestState);
    a.states = states.data();
    a.only_writes_states = true;
    kernel.launch(job.gpu, blocks_for(a.lines), a);
    a.only_writes_states = false;
  }
  kernel.launch(job.gpu, blocks_for(a.lines), a);
}

}  // namespace

void add_channel_norms(Table& table) {
  const auto add = [&](const char* op, const char* name, DescribeNorm describe) {
    table.add(op, DType::kFloat, 0, [&](const DType& dtype) {
      return [kernels = ChannelKernels(name, dtype), describe](const Job& job) {
        normalise_channels(job, kernels, describe);
      };
    });
  };
  add("batch_norm", "ChannelNorm", batch_norm);
  add("batch_norm_training", "ChannelNorm", batch_norm_training);
  add("batch_norm_grad", "BatchNormGrad", batch_norm_grad);
  add("fused_group_norm", "ChannelNorm", fused_group_norm);
}

}  // namespace oarlock_cuda
