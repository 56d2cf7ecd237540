// Pooling and its gradients. Sliding and adaptive windows share their kernels.
#include "image_arguments.h"
#include "launch/lines.h"
#include "launch/slide.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

using PoolKernel = Kernel<PoolArguments>;
// Describes the windows that make `y` of `x`.
using ReadWindows = void (*)(const Job&, const OarlockTensor& x, const OarlockTensor& y,
                             PoolArguments&);

PoolKernel pool_kernel(const char* name, const DType& dtype) {
  return {"pooling.cuh", instance(name, dtype.type)};
}

PoolAxis sliding_axis(const Job& job, int axis, const OarlockTensor& x, const OarlockTensor& y,
                      bool counts_padding) {
  const Slide slide(job.call, axis, x, y, job.attribute("kernel_size").integers[axis]);
  return {divisor_for(slide.length),
          divisor_for(slide.windows),
          divisor_for(slide.stride),
          divisor_for(1),
          slide.size,
          slide.before,
          counts_padding ? -slide.before : 0,
          slide.length + (counts_padding ? slide.after : 0)};
}

void max_windows(const Job& job, const OarlockTensor& x, const OarlockTensor& y, PoolArguments& a) {
  a.down = sliding_axis(job, 0, x, y, false);
  a.across = sliding_axis(job, 1, x, y, false);
}

void mean_windows(const Job& job, const OarlockTensor& x, const OarlockTensor& y,
                  PoolArguments& a) {
  const bool counts_padding = job.attribute("exclusive").integer == 0;
  a.down = sliding_axis(job, 0, x, y, counts_padding);
  a.across = sliding_axis(job, 1, x, y, counts_padding);
  const OarlockAttribute& divisor = job.attribute("divisor");
  if (divisor.kind != OARLOCK_ATTRIBUTE_NONE) a.divisor = divisor.real;
}

void adaptive_windows(const Job&, const OarlockTensor& x, const OarlockTensor& y,
                      PoolArguments& a) {
  const auto axis = [&](int number) {
    const Divisor length = divisor_for(x.shape[number]), windows = divisor_for(y.shape[number]);
    return PoolAxis{length, windows, length, windows, length.value, 0, 0, length.value};
  };
  a.down = axis(2);
  a.across = axis(3);
}

// Large windows, as in global pooling, are each shared by several threads.
void pool(const Job& job, const PoolKernel& kernel, const OarlockTensor& x, const OarlockTensor& y,
          PoolArguments& a) {
  constexpr int kPerLane = 9;
  const auto extent = [](const PoolAxis& axis) {
    return std::min(ceil_div(axis.size, axis.scale.value), axis.length.value);
  };
  a.input = x.data;
  a.lines = lines_for({{1, extent(a.down) * extent(a.across), size_of(y)}, 0, 0, 1}, itemsize_of(x),
                      kPerLane);
  a.across_bits = std::min(a.lines.lane_bits, ceil_log2(extent(a.across)));
  kernel.launch(job.gpu, blocks_for(a.lines), a);
}

// From the first input to the output.
void pool_grad(const Job& job, const PoolKernel& kernel, PoolArguments& a) {
  a.input = job.input(0).data;
  a.output = job.output().data;
  a.count = size_of(job.output());
  kernel.launch(job.gpu, ceil_div(a.count, kThreads), a);
}

Table::Run pooled_values(const PoolKernel& kernel, ReadWindows read) {
  return [kernel, read](const Job& job) {
    Cleared<PoolArguments> arguments;
    read(job, job.input(0), job.output(), arguments);
    arguments.output = job.output().data;
    pool(job, kernel, job.input(0), job.output(), arguments);
  };
}

Table::Run max_pool2d_positions(const DType& dtype) {
  return [kernel = pool_kernel("MaxPool", dtype)](const Job& job) {
    Cleared<PoolArguments> arguments;
    max_windows(job, job.input(0), job.output(), arguments);
    arguments.positions = static_cast<i64*>(job.output().data);
    pool(job, kernel, job.input(0), job.output(), arguments);
  };
}

Table::Run max_pool2d_grad(const DType& dtype) {
  return [find = pool_kernel("MaxPool", dtype),
          spread = pool_kernel("PoolGrad", dtype)](const Job& job) {
    const OarlockTensor &y_grad = job.input(0), &x = job.input(1);
    const Scratch positions(job.gpu, size_of(y_grad), sizeof(i64));
    Cleared<PoolArguments> arguments;
    max_windows(job, x, y_grad, arguments);
    arguments.positions = static_cast<i64*>(positions.data());
    pool(job, find, x, y_grad, arguments);
    pool_grad(job, spread, arguments);
  };
}

void add_mean_pool(Table& table, const char* op, const char* gradient, ReadWindows read) {
  table.add(op, DType::kFloat, 0, [read](const DType& dtype) {
    return pooled_values(pool_kernel("MeanPool", dtype), read);
  });
  table.add(gradient, DType::kFloat, 0, [read](const DType& dtype) {
    return [read, kernel = pool_kernel("PoolGrad", dtype)](const Job& job) {
      Cleared<PoolArguments> arguments;
      read(job, job.output(), job.input(0), arguments);
      pool_grad(job, kernel, arguments);
    };
  });
}

}  // namespace

void add_pooling(Table& table) {
  table.add("max_pool2d", DType::kFloat, 0, [](const DType& dtype) {
    return pooled_values(pool_kernel("MaxPool", dtype), max_windows);
  });
  table.add("max_pool2d_positions", DType::kFloat, 0, max_pool2d_positions);
  table.add("max_pool2d_grad", DType::kFloat, 0, max_pool2d_grad);
  add_mean_pool(table, "avg_pool2d", "avg_pool2d_grad", mean_windows);
  add_mean_pool(table, "adaptive_avg_pool2d", "adaptive_avg_pool2d_grad", adaptive_windows);
}

}  // namespace oarlock_cuda
