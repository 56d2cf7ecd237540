#include "launch/multiplier.h"

#include <optional>

#include "launch/axes.h"
#include "runtime/blas.h"

namespace oarlock_cuda {
namespace {

// Up to these sizes, our own kernel finishes before cuBLAS has selected one.
constexpr i64 kSmallDepth = 32;
constexpr i64 kSmallOutput = 1 << 15;

// The stride of an axis of length 1 is never used, but cuBLAS checks it.
std::optional<BlasMatrices> as_blas_takes(const OarlockTensor& x) {
  AxisList<1> batch;
  for (int axis = x.ndim - 3; axis >= 0; --axis) batch.add(x.shape[axis], {x.strides[axis]});
  const i64 batch_stride = batch.innermost_stride(0);
  if (batch.rank() > 1 || batch_stride < 0) return std::nullopt;
  for (const bool is_transposed : {false, true}) {
    const int dense = x.ndim - 1 - is_transposed;
    const int leading = x.ndim - 2 + is_transposed;
    const i64 leading_stride = x.shape[leading] > 1 ? x.strides[leading] : x.shape[dense];
    if ((x.strides[dense] == 1 || x.shape[dense] == 1) && leading_stride >= x.shape[dense]) {
      return BlasMatrices{x.data, is_transposed, leading_stride, batch_stride};
    }
  }
  return std::nullopt;
}

// cuBLASLt's GELU is a coarse form of the tanh one, and its ReLU is not promised to keep a NaN.
std::optional<BlasEpilogue> as_blas_takes(const Epilogue& epilogue) {
  if (epilogue.activation != Activation::kNone) return std::nullopt;
  if (epilogue.bias != nullptr && epilogue.bias_stride != 1) return std::nullopt;
  return BlasEpilogue{epilogue.bias, epilogue.residual};
}

}  // namespace

Matrix::Matrix(OarlockDevice device, OarlockDType dtype, const void* data, i64 rows, i64 columns,
               i64 row_stride, i64 column_stride)
    : shape_{rows, columns},
      strides_{row_stride, column_stride},
      tensor_{const_cast<void*>(data), device, 2, dtype, shape_, strides_, 0} {}

Epilogue from_column(Epilogue epilogue, i64 column, int itemsize) {
  epilogue.output = advanced(epilogue.output, column * itemsize);
  epilogue.residual = advanced(epilogue.residual, column * itemsize);
  epilogue.bias = advanced(epilogue.bias, column * epilogue.bias_stride * itemsize);
  return epilogue;
}

void Finisher::operator()(const Job& job, const void* sums, i64 rows, i64 columns, i64 row_stride,
                          const Epilogue& epilogue) const {
  const FinishArguments arguments{sums, row_stride, rows * columns, divisor_for(columns), epilogue};
  kernel_.launch(job.gpu, ceil_div(arguments.count, i64{kThreads} * kFinishedPerThread), arguments);
}

Multiplier::Multiplier(const DType& dtype)
    : is_float_(dtype.kind == DType::kFloat),
      copier_(dtype.itemsize),
      finisher_(is_float_ ? Finisher(dtype) : Finisher()),
      kernel_("product.cuh", instance("Product", wrapping_type(dtype))) {}

void Multiplier::operator()(const Job& job, const OarlockTensor& x, const OarlockTensor& y,
                            const Epilogue& epilogue) const {
  const i64 depth = length_from_end(x, -1);
  const i64 size = product_of(x.shape, x.shape + x.ndim - 1) * length_from_end(y, -1);
  const bool is_small = depth == 0 || (depth <= kSmallDepth && size <= kSmallOutput);
  if (is_float_ && !is_small && has_blas()) return with_blas(job, x, y, epilogue);
  with_own_kernel(job, x, y, epilogue);
}

void Multiplier::with_blas(const Job& job, const OarlockTensor& x, const OarlockTensor& y,
                           const Epilogue& epilogue) const {
  std::optional<Packed> copies[2];
  const auto operand = [&](const OarlockTensor& given, std::optional<Packed>& copy) {
    if (const auto matrices = as_blas_takes(given)) return *matrices;
    return as_blas_takes(copy.emplace(job, copier_, given).tensor()).value();
  };
  BlasProduct product{x.dtype,
                      product_of(x.shape, x.shape + x.ndim - 2),
                      length_from_end(x, -2),
                      length_from_end(y, -1),
                      length_from_end(x, -1),
                      operand(x, copies[0]),
                      operand(y, copies[1]),
                      epilogue.output,
                      epilogue.row_stride};
  if (const auto fused = as_blas_takes(epilogue)) {
    if (fused->is_empty()) return multiply_with_blas(job.gpu, product);
    if (multiply_and_finish(job.gpu, product, *fused)) return;
  }
  const i64 rows = product.batch * product.rows;
  Scratch sums;
  if (itemsize_of(x) == 2) {  // So that half precision is rounded once.
    sums = Scratch(job.gpu, rows * product.columns, sizeof(float));
    product.output = sums.data();
    product.output_stride = product.columns;
    product.has_wide_output = true;
  }
  multiply_with_blas(job.gpu, product);
  finisher_(job, product.output, rows, product.columns, product.output_stride, epilogue);
}

void Multiplier::with_own_kernel(const Job& job, const OarlockTensor& x, const OarlockTensor& y,
                                 const Epilogue& epilogue) const {
  const int last = x.ndim - 1;
  Cleared<ProductArguments> arguments;
  arguments.x = {x.data, x.strides[last - 1], x.strides[last]};
  arguments.y = {y.data, y.strides[last - 1], y.strides[last]};
  arguments.rows = x.shape[last - 1];
  arguments.columns = y.shape[last];
  arguments.depth = x.shape[last];
  arguments.row_tiles = divisor_for(ceil_div(arguments.rows, kProductTile));
  arguments.column_tiles = divisor_for(ceil_div(arguments.columns, kProductTile));
  arguments.epilogue = epilogue;
  AxisList<3> batch;
  for (int axis = last - 2; axis >= 0; --axis)
    batch.add(x.shape[axis], {x.strides[axis], y.strides[axis], batch.size() * arguments.rows});
  batch.for_each_launch(arguments.batch, [&](i64 matrices) {
    kernel_.launch(job.gpu, matrices * arguments.row_tiles.value * arguments.column_tiles.value,
                   arguments);
  });
}

}  // namespace oarlock_cuda
