// Cross entropy, and the gradients of softmax and layer norm.
#include "launch/lines.h"
#include "ops/families.h"
#include "row_arguments.h"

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
}

}  // namespace oarlock_cuda
