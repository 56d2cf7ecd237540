// Cross entropy, the backward ops of activations and norms, and the steps of optimizers.
#include "launch/lines.h"
#include "launch/map.h"
#include "ops/families.h"
#include "training_arguments.h"

namespace oarlock_cuda {
namespace {

// `describe` fills in all but the rows of `x`, which is the input at that position.
void add_row_op(Table& table, const char* op, const char* name, uint32_t flags, int position,
                void (*describe)(const Job&, RowArguments&)) {
  table.add(op, DType::kFloat, flags, [&](const DType& dtype) {
    const Kernel<RowArguments> kernel("rows.cuh", instance(name, dtype.type));
    return [kernel, position, describe](const Job& job) {
      constexpr int kPerLane = 16;
      const OarlockTensor& x = job.input(position);
      Cleared<RowArguments> arguments;
      arguments.lines =
          lines_for(LineLayout::contiguous(around_axis(x, x.ndim - 1)), itemsize_of(x), kPerLane);
      arguments.x = x.data;
      arguments.output = job.output().data;
      describe(job, arguments);
      kernel.launch(job.gpu, blocks_for(arguments.lines), arguments);
    };
  });
}

void read_labels(const Job& job, RowArguments& arguments) {
  arguments.labels = static_cast<const i64*>(job.input(job.call.num_inputs - 1).data);
  arguments.ignored_label = job.attribute("ignore_index").integer;
  arguments.alarm = job.alarm;
}

void read_slopes(const Job& job, RowArguments& arguments) { arguments.slopes = job.input(0).data; }

MapKernel slope_kernel(const char* formula, const DType& dtype) {
  return {"slopes.cuh", instance("Map", formula, dtype.type, dtype.type, dtype.type)};
}

Table::Run relu_grad(const DType& dtype) {
  return [kernel = slope_kernel("ReluGrad", dtype)](const Job& job) {
    run_map(job, kernel, job.output(), {&job.input(0), &job.input(1)});
  };
}

Table::Run gelu_grad(const DType& dtype) {
  return [exact = slope_kernel("GeluGrad", dtype),
          approximate = slope_kernel("GeluByTanhGrad", dtype)](const Job& job) {
    run_map(job, job.attribute("approximate").integer != 0 ? approximate : exact, job.output(),
            {&job.input(0), &job.input(1)});
  };
}

// The op's three attributes are the formula's factors.
void add_update(Table& table, const char* op, const char* formula) {
  table.add(op, DType::kFloat, OARLOCK_KERNEL_IN_PLACE, [&](const DType& dtype) {
    const Kernel<UpdateArguments> kernel("updates.cuh", instance("Update", formula, dtype.type));
    return [kernel](const Job& job) {
      Cleared<UpdateArguments> arguments;
      arguments.output = job.output().data;
      arguments.count = size_of(job.output());
      arguments.is_packed = is_aligned(arguments.output, kPackBytes);
      for (int i = 0; i < job.call.num_inputs; ++i) {
        arguments.inputs[i] = job.input(i).data;
        arguments.is_packed &= is_aligned(arguments.inputs[i], kPackBytes);
      }
      for (size_t i = 0; i < std::size(arguments.factors); ++i) {
        const OarlockAttribute& factor = *job.call.attributes[i];
        arguments.factors[i] =
            factor.kind == OARLOCK_ATTRIBUTE_BOOL ? double(factor.integer) : factor.real;
      }
      const i64 per_block = i64{kThreads} * kPackBytes / itemsize_of(job.output());
      kernel.launch(job.gpu, ceil_div(arguments.count, per_block), arguments);
    };
  });
}

}  // namespace

void add_training(Table& table) {
  add_row_op(table, "softmax_cross_entropy", "CrossEntropy", Table::kMayFault, 0, read_labels);
  add_row_op(table, "softmax_cross_entropy_grad", "CrossEntropyGrad", 0, 1,
             [](const Job& job, RowArguments& arguments) {
               read_slopes(job, arguments);
               read_labels(job, arguments);
             });
  add_row_op(table, "softmax_grad", "SoftmaxGrad", 0, 1, read_slopes);
  add_row_op(table, "layer_norm_grad", "LayerNormGrad", 0, 1,
             [](const Job& job, RowArguments& arguments) {
               read_slopes(job, arguments);
               arguments.weight = job.optional_data(2);
               arguments.epsilon = job.attribute("epsilon").real;
             });
  table.add("relu_grad", DType::kFloat, kMapFlags, relu_grad);
  table.add("gelu_grad", DType::kFloat, kMapFlags, gelu_grad);
  add_update(table, "scaled_add", "ScaledAdd");
  add_update(table, "adam_step", "AdamStep");
}

}  // namespace oarlock_cuda
