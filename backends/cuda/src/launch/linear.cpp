#include "launch/linear.h"

#include <utility>

namespace oarlock_cuda {
namespace {

// With more rows, cuBLAS is worth its launches, and then worth a widened copy of the weights too.
constexpr i64 kMostThinRows = kThinRows, kMostThinRowsOfStored = 32;
// A slab has about this many weights, and a multiple of this many columns, which keeps it aligned.
constexpr i64 kSlabWeights = 1 << 24, kSlabColumns = 256;

AxisList<1> first_axes(const OarlockTensor& x, int count) {
  AxisList<1> axes;
  for (int axis = count - 1; axis >= 0; --axis) axes.add(x.shape[axis], {x.strides[axis]});
  return axes;
}

}  // namespace

InputRows::InputRows(const Job& job, const Copier& copier) {
  const OarlockTensor* x = &job.input(0);
  const int last = x->ndim - 1;
  if (first_axes(*x, last).rank() > 1) x = &copy_.emplace(job, copier, *x).tensor();
  const AxisList<1> rows = first_axes(*x, last);
  matrix_.emplace(x->device, x->dtype, x->data, rows.size(), x->shape[last],
                  rows.innermost_stride(0), x->strides[last]);
}

Ending::Ending(const Job& job, const Copier& copier)
    : epilogue_(plain_epilogue(job.output().data, length_from_end(job.output(), -1))) {
  epilogue_.activation = Activation(job.attribute("activation").integer);
  if (const OarlockTensor* bias = job.optional(job.call.num_inputs - 2)) {
    epilogue_.bias = bias->data;
    epilogue_.bias_stride = bias->strides[0];
  }
  if (const OarlockTensor* residual = job.optional(job.call.num_inputs - 1)) {
    const AxisList<1> axes = first_axes(*residual, residual->ndim);
    const bool is_dense = axes.rank() == 0 || (axes.rank() == 1 && axes.innermost_stride(0) == 1);
    epilogue_.residual =
        is_dense ? residual->data : copy_.emplace(job, copier, *residual).tensor().data;
  }
}

bool is_in_runs(const OarlockTensor& x, int axis) {
  return x.strides[axis] == 1 && x.shape[axis] % kWeightRun == 0 &&
         stride_from_end(&x, -1 - axis) % kWeightRun == 0 && is_aligned(x.data, kPackBytes);
}

ThinMultiplier::ThinMultiplier(const DType& dtype, const std::string& stored)
    : most_rows_(stored == dtype.type ? kMostThinRows : kMostThinRowsOfStored),
      one_row_("weights.cuh", instance("ThinProduct", dtype.type, stored, "1")),
      rows_("weights.cuh", instance("ThinProduct", dtype.type, stored, std::to_string(kThinRows))) {
}

bool ThinMultiplier::suits(const OarlockTensor& x, i64 weight_count) const {
  return x.shape[0] <= most_rows_ && weight_count <= kThinWeights && is_in_runs(x, 1);
}

void ThinMultiplier::operator()(const Job& job, const OarlockTensor& x, const Weights& weights,
                                const Quantization& quantization, const Epilogue& epilogue) const {
  Cleared<ThinProductArguments> arguments;
  i64 columns = 0, tiles = 0;
  for (ThinProductArguments::Weight weight : weights) {
    if (weight.columns == 0) continue;
    weight.first_column = std::exchange(columns, columns + weight.columns);
    weight.first_tile = std::exchange(tiles, tiles + ceil_div(weight.columns, kThinColumns));
    arguments.weights[arguments.weight_count++] = weight;
  }
  arguments.x = x.data;
  arguments.x_stride = x.strides[0];
  arguments.rows = x.shape[0];
  arguments.runs = x.shape[1] / kWeightRun;
  arguments.quantization = quantization;
  arguments.epilogue = epilogue;
  const i64 row_tiles = ceil_div(arguments.rows, kThinRows);
  arguments.row_tiles = divisor_for(row_tiles);
  // Enough lanes to fill the device if the runs allow, and one for each element of a tile.
  const i64 lanes = ceil_div(i64{4} * kThreads * job.gpu.multiprocessors, tiles * row_tiles);
  arguments.lane_bits = std::clamp(ceil_log2(std::min(lanes, arguments.runs)),
                                   ceil_log2(i64{kThinRows} * kThinColumns), kThreadBits);
  (arguments.rows == 1 ? one_row_ : rows_)
      .launch(job.gpu, ceil_div(tiles << arguments.lane_bits, kThreads) * row_tiles, arguments);
}

WideningMultiplier::WideningMultiplier(const DType& dtype)
    : itemsize_(wide_dtype(dtype).itemsize), multiply_(wide_dtype(dtype)), finish_(dtype) {
  for (const DType& from : kDTypes) {
    const bool is_needed = from.kind == DType::kFloat && from.itemsize != itemsize_;
    conversions_.push_back(is_needed ? map_kernel("Identity", wide_dtype(dtype).type, from.type)
                                     : MapKernel());
  }
}

void WideningMultiplier::operator()(const Job& job, const OarlockTensor& x,
                                    const OarlockTensor& weight, const Epilogue& epilogue) const {
  const i64 depth = weight.shape[0];
  const bool is_wide = itemsize_of(weight) == itemsize_;
  const auto make_slab = [&](i64 first, i64 count, void* memory, std::optional<Matrix>& slab) {
    std::optional<Matrix> stored;
    (is_wide ? slab : stored)
        .emplace(weight.device, weight.dtype,
                 advanced(weight.data, first * weight.strides[1] * itemsize_of(weight)), depth,
                 count, weight.strides[0], weight.strides[1]);
    if (stored) widen(job, stored->tensor(), memory, slab);
  };
  (*this)(job, x, weight.shape[1], is_wide ? 0 : depth, make_slab, epilogue);
}

void WideningMultiplier::operator()(const Job& job, const OarlockTensor& x, i64 columns, i64 height,
                                    const MakeSlab& make_slab, const Epilogue& epilogue) const {
  const i64 step = std::min(
      columns, ceil_div(kSlabWeights / kSlabColumns, std::max<i64>(height, 1)) * kSlabColumns);
  const bool is_half = itemsize_of(x) != itemsize_;
  const Scratch memory(job.gpu, step * height, itemsize_);
  const Scratch inputs(job.gpu, is_half ? size_of(x) : 0, itemsize_);
  const Scratch sums(job.gpu, is_half ? x.shape[0] * step : 0, itemsize_);
  std::optional<Matrix> wide_x, slab;
  if (is_half) widen(job, x, inputs.data(), wide_x);
  for (i64 first = 0; first < columns; first += step) {
    const i64 count = std::min(step, columns - first);
    const Epilogue ending = from_column(epilogue, first, itemsize_of(x));
    make_slab(first, count, memory.data(), slab);
    const OarlockTensor& weights = slab->tensor();  // NOLINT(bugprone-unchecked-optional-access)
    if (wide_x) {
      multiply_(job, wide_x->tensor(), weights, plain_epilogue(sums.data(), count));
      finish_(job, sums.data(), x.shape[0], count, count, ending);
    } else {
      multiply_(job, x, weights, ending);
    }
  }
}

// The copy is dense along the same axis as the matrix, so that both are walked in order.
void WideningMultiplier::widen(const Job& job, const OarlockTensor& matrix, void* memory,
                               std::optional<Matrix>& copy) const {
  const int inner = matrix.strides[0] == 1 ? 0 : 1, outer = 1 - inner;
  const i64 lines = matrix.shape[outer], length = matrix.shape[inner];
  copy.emplace(matrix.device, dtype(), memory, matrix.shape[0], matrix.shape[1],
               inner == 0 ? 1 : length, inner == 0 ? length : 1);
  if (size_of(matrix) == 0) return;
  const Matrix target(matrix.device, dtype(), memory, lines, length, length);
  const Matrix source(matrix.device, matrix.dtype, matrix.data, lines, length,
                      matrix.strides[outer], matrix.strides[inner]);
  run_map(job, conversions_[position_of_dtype(matrix)], target.tensor(), {&source.tensor()});
}

}  // namespace oarlock_cuda
