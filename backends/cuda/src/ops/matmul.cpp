#include "launch/axes.h"
#include "launch/multiplier.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

Table::Run matmul(const DType& dtype) {
  return [multiply = Multiplier(dtype)](const Job& job) {
    Epilogue epilogue = plain_epilogue(job.output().data, length_from_end(job.output(), -1));
    if (const OarlockTensor* bias = job.call.num_inputs > 2 ? job.optional(2) : nullptr) {
      epilogue.bias = bias->data;
      epilogue.bias_stride = bias->strides[0];
    }
    multiply(job, job.input(0), job.input(1), epilogue);
  };
}

}  // namespace

void add_matmul(Table& table) {
  for (const char* op : {"matmul", "linear"})
    table.add(op, DType::kOrdered, OARLOCK_KERNEL_STRIDED, matmul);
}

}  // namespace oarlock_cuda
