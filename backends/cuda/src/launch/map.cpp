#include "launch/map.h"

namespace oarlock_cuda {
namespace {

// The output and the inputs, with neighbouring axes merged where all of them allow it.
class MapLayout {
 public:
  MapLayout(const OarlockTensor& output, std::initializer_list<const OarlockTensor*> inputs) {
    tensors_[count_++] = &output;
    for (const OarlockTensor* input : inputs) tensors_[count_++] = input;
    for (int axis = output.ndim - 1; axis >= 0; --axis) {
      if (output.shape[axis] == 1) continue;
      if (rank_ > 0 && continues_last(axis)) {
        axes_[rank_ - 1].length *= output.shape[axis];
        continue;
      }
      axes_[rank_].length = output.shape[axis];
      for (int i = 0; i < count_; ++i) axes_[rank_].strides[i] = tensors_[i]->strides[axis];
      ++rank_;
    }
    if (rank_ == 0) axes_[rank_++] = {1, {}};
  }

  void launch(const Job& job, const MapKernel& kernel) const {
    Cleared<MapArguments> arguments;
    arguments.alarm = job.alarm;
    arguments.rank = std::min(rank_, kMapRank);
    arguments.count = 1;
    for (int axis = 0; axis < arguments.rank; ++axis) {
      arguments.count *= axes_[axis].length;
      if (axis + 1 < arguments.rank) arguments.lengths[axis] = divisor_for(axes_[axis].length);
      for (int i = 0; i < count_; ++i) operand(arguments, i).strides[axis] = axes_[axis].strides[i];
    }
    int widest = 1;
    for (int i = 0; i < count_; ++i) widest = std::max(widest, itemsize_of(*tensors_[i]));
    const int width = kPackBytes / widest;

    // Axes beyond those that a kernel takes are looped over here.
    i64 launches = 1;
    for (int axis = kMapRank; axis < rank_; ++axis) launches *= axes_[axis].length;
    for (i64 number = 0; number < launches; ++number) {
      arguments.is_packed = rank_ == 1 || axes_[0].length % width == 0;
      for (int i = 0; i < count_; ++i) {
        if (is_on_host(*tensors_[i])) {
          std::memcpy(&arguments.scalars[i - 1], tensors_[i]->data, itemsize_of(*tensors_[i]));
          continue;
        }
        operand(arguments, i).data = start_of(i, number);
        arguments.is_packed &= fits_packs(i, operand(arguments, i).data, width);
      }
      kernel.launch(job.gpu, ceil_div(arguments.count, i64{kThreads} * kMapPacks * width),
                    arguments);
    }
  }

  // For a copy. False, with nothing done, unless tiles would be mostly full.
  bool try_transposing(const Job& job, const Kernel<TransposeArguments>& kernel) const {
    const auto is_long = [](const Axis& axis) { return axis.length >= kTransposeTile / 2; };
    const Axis* columns = axes_;
    const Axis* rows =
        std::find_if(axes_, axes_ + rank_, [](const Axis& axis) { return axis.strides[1] == 1; });
    if (rank_ > kMapRank || rows == columns || rows == axes_ + rank_ || columns->strides[0] != 1 ||
        columns->strides[1] == 0 || !is_long(*rows) || !is_long(*columns)) {
      return false;
    }
    Cleared<TransposeArguments> arguments;
    arguments.target = tensors_[0]->data;
    arguments.source = tensors_[1]->data;
    arguments.rows = rows->length;
    arguments.columns = columns->length;
    arguments.row_stride = rows->strides[0];
    arguments.column_stride = columns->strides[1];
    arguments.row_tiles = divisor_for(ceil_div(rows->length, kTransposeTile));
    arguments.column_tiles = divisor_for(ceil_div(columns->length, kTransposeTile));
    i64 blocks = arguments.row_tiles.value * arguments.column_tiles.value;
    for (const Axis* axis = axes_ + 1; axis != axes_ + rank_; ++axis) {
      if (axis == rows) continue;
      arguments.batch[arguments.batch_rank++] = {divisor_for(axis->length), axis->strides[1],
                                                 axis->strides[0]};
      blocks *= axis->length;
    }
    kernel.launch(job.gpu, blocks, arguments);
    return true;
  }

 private:
  struct Axis {
    i64 length;
    i64 strides[1 + kMapInputs];
  };

  static MapArguments::Operand& operand(MapArguments& arguments, int i) {
    return i == 0 ? arguments.output : arguments.inputs[i - 1];
  }

  bool continues_last(int axis) const {
    const Axis& last = axes_[rank_ - 1];
    for (int i = 0; i < count_; ++i) {
      if (tensors_[i]->strides[axis] != last.strides[i] * last.length) return false;
    }
    return true;
  }

  void* start_of(int i, i64 launch_number) const {
    i64 offset = 0;
    for (int axis = kMapRank; axis < rank_; ++axis) {
      offset += launch_number % axes_[axis].length * axes_[axis].strides[i];
      launch_number /= axes_[axis].length;
    }
    return static_cast<char*>(tensors_[i]->data) + offset * itemsize_of(*tensors_[i]);
  }

  bool fits_packs(int i, const void* data, int width) const {
    if (axes_[0].strides[i] != 1) return axes_[0].strides[i] == 0;
    return is_aligned(data, width * itemsize_of(*tensors_[i])) &&
           std::all_of(axes_ + 1, axes_ + rank_,
                       [&](const Axis& axis) { return axis.strides[i] % width == 0; });
  }

  const OarlockTensor* tensors_[1 + kMapInputs];
  int count_ = 0;
  Axis axes_[OARLOCK_MAX_RANK];  // The innermost first.
  int rank_ = 0;
};

}  // namespace

void run_map(const Job& job, const MapKernel& kernel, const OarlockTensor& output,
             std::initializer_list<const OarlockTensor*> inputs) {
  MapLayout(output, inputs).launch(job, kernel);
}

Copier::Copier(int itemsize)
    : kernel_(map_kernel("Identity", bits_type(itemsize), bits_type(itemsize))) {
  // A tile of the widest elements would not fit in shared memory.
  if (itemsize < kPackBytes)
    transpose_.emplace("transpose.cuh", instance("Transpose", bits_type(itemsize)));
}

void Copier::copy(const Job& job, const OarlockTensor& target, const OarlockTensor& source) const {
  int64_t strides[OARLOCK_MAX_RANK];
  std::copy_n(source.strides, source.ndim, std::fill_n(strides, target.ndim - source.ndim, 0));
  OarlockTensor broadcast = source;
  broadcast.strides = strides;
  const MapLayout layout(target, {&broadcast});
  if (!transpose_ || !layout.try_transposing(job, *transpose_)) layout.launch(job, kernel_);
}

Packed::Packed(const Job& job, const Copier& copier, const OarlockTensor& source)
    : memory_(job.gpu, size_of(source), itemsize_of(source)), tensor_(source) {
  int64_t stride = 1;
  for (int axis = source.ndim - 1; axis >= 0; --axis) {
    strides_[axis] = stride;
    stride *= source.shape[axis];
  }
  tensor_.data = memory_.data();
  tensor_.strides = strides_;
  if (stride > 0) copier.copy(job, tensor_, source);
}

}  // namespace oarlock_cuda
