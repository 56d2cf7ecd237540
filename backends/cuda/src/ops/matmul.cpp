#include <optional>

#include "launch/map.h"
#include "ops/families.h"
#include "runtime/blas.h"

namespace oarlock_cuda {
namespace {

// Up to these sizes, our own kernel finishes before cuBLAS has selected one.
constexpr i64 kSmallDepth = 32;
constexpr i64 kSmallOutput = 1 << 15;

// The batch axes of two stacks of matrices, innermost first, merged where both allow it.
struct BatchAxes {
  BatchAxes(const OarlockTensor& x, const OarlockTensor& y) {
    for (int axis = x.ndim - 3; axis >= 0; --axis) {
      if (x.shape[axis] == 1) continue;
      Axis* last = rank > 0 ? &axes[rank - 1] : nullptr;
      if (last != nullptr && x.strides[axis] == last->x_stride * last->length &&
          y.strides[axis] == last->y_stride * last->length) {
        last->length *= x.shape[axis];
      } else {
        axes[rank++] = {x.shape[axis], x.strides[axis], y.strides[axis]};
      }
    }
    std::fill(axes + rank, axes + std::max(rank, kBatchRank), Axis{1, 0, 0});
  }

  struct Axis {
    i64 length, x_stride, y_stride;
  };
  Axis axes[OARLOCK_MAX_RANK];
  int rank = 0;
};

// The stride of an axis of length 1 is never used, but cuBLAS checks it.
std::optional<BlasMatrices> as_blas_takes(const OarlockTensor& x) {
  const BatchAxes batch(x, x);
  const i64 batch_stride = batch.axes[0].x_stride;
  if (batch.rank > 1 || batch_stride < 0) return std::nullopt;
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

class Multiplier {
 public:
  explicit Multiplier(const DType& dtype)
      : is_float_(dtype.kind == DType::kFloat),
        copier_(dtype.itemsize),
        kernel_("product.cuh", instance("Product", wrapping_type(dtype))) {}

  void operator()(const Job& job) const {
    const OarlockTensor& x = job.input(0);
    const OarlockTensor& y = job.input(1);
    const OarlockTensor* bias = job.call.num_inputs > 2 ? job.optional(2) : nullptr;
    const i64 depth = x.shape[x.ndim - 1];
    const bool is_small =
        depth == 0 || (depth <= kSmallDepth && size_of(job.output()) <= kSmallOutput);
    if (is_float_ && !is_small) return with_blas(job, bias);
    if (BatchAxes(x, y).rank <= kBatchRank || depth == 0) return with_own_kernel(job, x, y, bias);
    with_own_kernel(job, Packed(job, copier_, x).tensor(), Packed(job, copier_, y).tensor(), bias);
  }

 private:
  void with_blas(const Job& job, const OarlockTensor* bias) const {
    std::optional<Packed> copies[2];
    const auto operand = [&](int position) {
      if (const auto matrices = as_blas_takes(job.input(position))) return *matrices;
      return as_blas_takes(copies[position].emplace(job, copier_, job.input(position)).tensor())
          .value();
    };
    const OarlockTensor& output = job.output();
    const int64_t* matrix = output.shape + output.ndim - 2;
    const BlasProduct product{output.dtype,
                              product_of(output.shape, matrix),
                              matrix[0],
                              matrix[1],
                              job.input(0).shape[output.ndim - 1],
                              operand(0),
                              operand(1),
                              output.data};
    if (bias != nullptr) {
      if (bias->strides[0] == 1 && multiply_and_add_bias(job.gpu, product, bias->data)) return;
      copier_.copy(job, output, *bias);
    }
    multiply_with_blas(job.gpu, product, bias != nullptr);
  }

  void with_own_kernel(const Job& job, const OarlockTensor& x, const OarlockTensor& y,
                       const OarlockTensor* bias) const {
    const BatchAxes batch(x, y);
    const int last = x.ndim - 1;
    Cleared<ProductArguments> arguments;
    arguments.x = {x.data, x.strides[last - 1], x.strides[last], {}};
    arguments.y = {y.data, y.strides[last - 1], y.strides[last], {}};
    for (int axis = 0; axis < kBatchRank; ++axis) {
      arguments.x.batch_strides[axis] = batch.axes[axis].x_stride;
      arguments.y.batch_strides[axis] = batch.axes[axis].y_stride;
      if (axis + 1 < kBatchRank)
        arguments.batch_lengths[axis] = divisor_for(batch.axes[axis].length);
    }
    arguments.bias = bias != nullptr ? bias->data : nullptr;
    arguments.bias_stride = bias != nullptr ? bias->strides[0] : 0;
    arguments.output = job.output().data;
    arguments.rows = x.shape[last - 1];
    arguments.columns = y.shape[last];
    arguments.depth = x.shape[last];
    arguments.row_tiles = divisor_for(ceil_div(arguments.rows, kProductTile));
    arguments.column_tiles = divisor_for(ceil_div(arguments.columns, kProductTile));
    const i64 tiles = arguments.row_tiles.value * arguments.column_tiles.value;
    kernel_.launch(job.gpu, product_of(x.shape, x.shape + last - 1) * tiles, arguments);
  }

  bool is_float_;
  Copier copier_;
  Kernel<ProductArguments> kernel_;
};

}  // namespace

void add_matmul(Table& table) {
  for (const char* op : {"matmul", "linear"}) {
    table.add(op, DType::kOrdered, OARLOCK_KERNEL_STRIDED,
              [](const DType& dtype) { return Multiplier(dtype); });
  }
}

}  // namespace oarlock_cuda
