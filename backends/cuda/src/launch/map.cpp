#include "launch/map.h"

namespace oarlock_cuda {
namespace {

// The output and the inputs, with neighbouring axes merged where all of them allow it.
class MapLayout {
 public:
  using Arguments = LongestMapArguments;

  MapLayout(const OarlockTensor& output, const MapInputs& inputs) {
    tensors_[count_++] = {output.data, output.strides, itemsize_of(output)};
    for (int i = 0; i < inputs.size(); ++i) tensors_[count_++] = inputs[i];
    for (int axis = output.ndim - 1; axis >= 0; --axis) {
      if (output.shape[axis] == 1) continue;
      if (rank_ > 0 && continues_last(axis)) {
        axes_[rank_ - 1].length *= output.shape[axis];
        continue;
      }
      axes_[rank_].length = output.shape[axis];
      for (int i = 0; i < count_; ++i) axes_[rank_].strides[i] = stride_of(i, axis);
      ++rank_;
    }
    if (rank_ == 0) axes_[rank_++] = {1, {}};
  }

  // Fills in all but the operands' data, and returns the width of a pack.
  int describe(const Job& job, const MapKernel& kernel, Arguments& arguments) const {
    std::memset(&arguments, 0, map_argument_bytes(count_ - 1));
    arguments.alarm = job.alarm;
    arguments.rank = std::min(rank_, kMapRank);
    arguments.count = 1;
    for (int axis = 0; axis < arguments.rank; ++axis) {
      arguments.count *= axes_[axis].length;
      if (axis + 1 < arguments.rank) arguments.lengths[axis] = divisor_for(axes_[axis].length);
      for (int i = 0; i < count_; ++i) operand(arguments, i).strides[axis] = axes_[axis].strides[i];
    }
    const u64 uniform = kernel.formula().uniform_inputs << 1;
    int widest = 1;
    for (int i = 0; i < count_; ++i) {
      if ((uniform >> i & 1) == 0) widest = std::max(widest, tensors_[i].itemsize);
    }
    return kPackBytes / widest;
  }

  // Axes beyond those that a kernel takes are looped over by launches.
  i64 launches() const {
    i64 count = 1;
    for (int axis = kMapRank; axis < rank_; ++axis) count *= axes_[axis].length;
    return count;
  }

  // Returns a bit for each operand, from the output on, that does not fit packs.
  u64 point_to_data(Arguments& arguments, i64 launch_number, int width) const {
    u64 misfits = 0;
    for (int i = 0; i < count_; ++i) {
      if (tensors_[i].strides == nullptr) {
        std::memcpy(&operand(arguments, i).scalar, tensors_[i].data, tensors_[i].itemsize);
        continue;
      }
      operand(arguments, i).data = start_of(i, launch_number);
      misfits |= u64{!fits_packs(i, operand(arguments, i).data, width)} << i;
    }
    return misfits;
  }

  void launch(const Job& job, const MapKernel& kernel) const {
    Arguments arguments;
    const int width = describe(job, kernel, arguments);
    for (i64 number = 0; number < launches(); ++number) {
      const u64 misfits = point_to_data(arguments, number, width);
      const bool gathers = misfits != 0 && (misfits & 1) == 0 && width > 1 &&
                           axes_[0].length >= width && arguments.count >= kWorthAKernel;
      arguments.is_packed = misfits == 0 || gathers;
      (gathers ? kernel.gathering(misfits >> 1) : kernel.function())
          .launch(job.gpu, ceil_div(arguments.count, i64{kThreads} * kMapPacks * width), &arguments,
                  map_argument_bytes(count_ - 1));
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
    arguments.target = start_of(0, 0);
    arguments.source = start_of(1, 0);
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
    i64 strides[1 + kMostMapInputs];
  };

  static MapOperand& operand(Arguments& arguments, int i) {
    return i == 0 ? arguments.output : arguments.inputs[i - 1];
  }

  i64 stride_of(int i, int axis) const {
    return tensors_[i].strides != nullptr ? tensors_[i].strides[axis] : 0;
  }

  bool continues_last(int axis) const {
    const Axis& last = axes_[rank_ - 1];
    for (int i = 0; i < count_; ++i) {
      if (stride_of(i, axis) != last.strides[i] * last.length) return false;
    }
    return true;
  }

  void* start_of(int i, i64 launch_number) const {
    i64 offset = 0;
    for (int axis = kMapRank; axis < rank_; ++axis) {
      offset += launch_number % axes_[axis].length * axes_[axis].strides[i];
      launch_number /= axes_[axis].length;
    }
    return static_cast<char*>(const_cast<void*>(tensors_[i].data)) + offset * tensors_[i].itemsize;
  }

  // Whether each run of `width` elements, in the output's order, is one load.
  bool fits_packs(int i, const void* data, int width) const {
    const i64 step = axes_[0].strides[i];
    if (step != 0 && (step != 1 || !is_aligned(data, width * tensors_[i].itemsize))) return false;
    // A pack may run on from one axis into the next, as far as the elements do.
    i64 run = axes_[0].length;
    const Axis* axis = axes_ + 1;
    const Axis* end = axes_ + std::min(rank_, kMapRank);
    for (; axis != end && axis->strides[i] == step * run; ++axis) run *= axis->length;
    return axis == end || (run % width == 0 && std::all_of(axis, end, [&](const Axis& x) {
                             return step * x.strides[i] % width == 0;
                           }));
  }

  MapInputs::Input tensors_[1 + kMostMapInputs];
  int count_ = 0;
  Axis axes_[OARLOCK_MAX_RANK];  // The innermost first.
  int rank_ = 0;
};

}  // namespace

std::string MapKernel::type(u64 gathered_inputs) const {
  std::vector<std::string> types = formula_.inputs;
  for (size_t i = 0; i < types.size(); ++i) {
    if ((formula_.uniform_inputs >> i & 1) != 0) types[i] = instance("UniformInput", types[i]);
    if ((gathered_inputs >> i & 1) != 0) types[i] = instance("GatheredInput", types[i]);
  }
  return instance("Map", formula_.name, formula_.output, joined(types));
}

Function& MapKernel::gathering(u64 inputs) const {
  return Function::named("map.cuh", type(inputs), formula_.definition);
}

int describe_packed_map(const Job& job, const MapKernel& kernel, const OarlockTensor& output,
                        const MapInputs& inputs, LongestMapArguments& arguments) {
  const MapLayout layout(output, inputs);
  const int width = layout.describe(job, kernel, arguments);
  return layout.launches() == 1 && layout.point_to_data(arguments, 0, width) == 0 ? width : 0;
}

void run_map(const Job& job, const MapKernel& kernel, const OarlockTensor& output,
             const MapInputs& inputs) {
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
