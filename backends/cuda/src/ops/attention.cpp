#include <limits>

#include "launch/axes.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

// Either op's call, as the kernels take it.
class AttentionCall {
 public:
  using Arguments = AttentionArguments;
  using Strides = Offsets<Arguments::kTensors>;

  // The axes are counted from the end. `head_axis` is 0 where heads are as any other batch axis.
  AttentionCall(const Job& job, int token_axis, int head_axis) {
    for (int i = 0; i < job.call.num_inputs; ++i) tensors_[i] = job.optional(i);
    const OarlockTensor& key = job.input(Arguments::kKey);
    const OarlockTensor& output = *(tensors_[Arguments::kOutput] = &job.output());
    arguments.keys = length_from_end(key, token_axis);
    arguments.width = length_from_end(key, -1);
    arguments.features = length_from_end(output, -1);
    arguments.key_stride = stride_from_end(&key, token_axis);
    arguments.value_stride = stride_from_end(tensors_[Arguments::kValue], token_axis);
    arguments.query = operand(Arguments::kQuery);
    arguments.key = operand(Arguments::kKey);
    arguments.value = operand(Arguments::kValue);
    arguments.mask = operand(Arguments::kMask);
    arguments.first_key = static_cast<const i64*>(data_of(Arguments::kFirstKey));
    arguments.last_key = static_cast<const i64*>(data_of(Arguments::kLastKey));
    arguments.output = output.data;
    arguments.scale = float(job.attribute("scale").real);
    arguments.fill = -std::numeric_limits<float>::infinity();

    AxisList<Arguments::kTensors> rows;
    if (head_axis != 0) {
      const i64 shared = length_from_end(key, head_axis);
      const i64 group = length_from_end(output, head_axis) / shared;
      Strides heads = strides(head_axis, -3);
      rows.add(group, heads);
      for (int i = 0; i < Arguments::kTensors; ++i) {
        if (i != Arguments::kKey && i != Arguments::kValue) heads.of[i] *= group;
      }
      units.add(shared, heads);
    }
    rows.add(length_from_end(output, token_axis), strides(token_axis, -2));
    arguments.row_count = rows.describe(arguments.rows);
    for (int axis = head_axis != 0 ? -4 : -3; axis >= -output.ndim; --axis)
      units.add(length_from_end(output, axis), strides(axis, axis));
  }

  Cleared<Arguments> arguments;
  AxisList<Arguments::kTensors> units;

 private:
  // The mask and the bounds have the heads first, whatever the others have.
  Strides strides(int axis, int axis_of_scores) const {
    Strides found{};
    for (int i = 0; i < Arguments::kTensors; ++i) {
      const bool is_like_scores = i >= Arguments::kMask && i <= Arguments::kLastKey;
      found.of[i] = stride_from_end(tensors_[i], is_like_scores ? axis_of_scores : axis);
    }
    found.of[Arguments::kOutput] /= arguments.features;
    return found;
  }

  const void* data_of(int tensor) const {
    return tensors_[tensor] != nullptr ? tensors_[tensor]->data : nullptr;
  }

  Arguments::Operand operand(int tensor) const {
    const OarlockTensor* x = tensors_[tensor];
    if (x == nullptr) return {};
    const i64 step = stride_from_end(x, -1);
    bool is_packed = step == 1 && length_from_end(*x, -1) % 4 == 0 &&
                     is_aligned(x->data, i64{4} * itemsize_of(*x));
    for (int axis = -2; axis >= -x->ndim; --axis) is_packed &= stride_from_end(x, axis) % 4 == 0;
    return {floats_of(*x), step, is_packed};
  }

  const OarlockTensor* tensors_[Arguments::kTensors] = {};
};

class Attender {
 public:
  void operator()(const Job& job, AttentionCall& call) const {
    AttentionArguments& arguments = call.arguments;
    // A sum of no terms.
    if (arguments.keys == 0) arguments.zero_rows = AttentionArguments::kHidden;
    arguments.feature_tiles = divisor_for(ceil_div(arguments.features, kFeatureTile));
    const auto blocks_with = [&](i64 rows_in_tile) {
      arguments.row_tiles = divisor_for(ceil_div(arguments.row_count, rows_in_tile));
      return call.units.size() * arguments.row_tiles.value * arguments.feature_tiles.value;
    };
    // Tall tiles read each key less often, but they make fewer blocks.
    const bool is_tall = arguments.row_count > 2 * kTeams &&
                         blocks_with(kTallRows * kTeams) >= job.gpu.multiprocessors;
    const i64 blocks = blocks_with(is_tall ? kTallRows * kTeams : kTeams);
    const i64 splits = splits_for(job.gpu, blocks, arguments.keys);
    const i64 size = size_of(job.output());
    const i64 partial_rows = splits > 1 ? size / arguments.features * splits : 0;
    const Scratch partials(job.gpu, partial_rows * (arguments.features + 2), sizeof(float));
    arguments.splits = divisor_for(splits);
    arguments.partials = static_cast<float*>(partials.data());
    const auto& kernel = !is_tall ? short_ : arguments.features > kFeatureChunk ? tall_ : narrow_;
    call.units.for_each_launch(arguments.units, [&](i64 units) {
      kernel.launch(job.gpu, blocks / call.units.size() * units * splits, arguments);
    });
    if (splits == 1) return;
    merge_.launch(
        job.gpu, ceil_div(size, kThreads),
        {arguments.partials, arguments.output, size, splits, divisor_for(arguments.features),
         arguments.query.floats.type, arguments.zero_rows});
  }

 private:
  static constexpr i64 kTeams = kThreads / kRowLanes;
  static constexpr i64 kTallRows = 4;
  static constexpr i64 kMostSplits = 64;
  // With no more tiles of keys than this, merging would cost what splitting saves.
  static constexpr i64 kUnsplitTiles = 4;

  // Decoding has few rows, so its keys are shared among enough blocks to fill the device twice.
  static i64 splits_for(const Gpu& gpu, i64 blocks, i64 keys) {
    const i64 tiles = ceil_div(keys, kKeyTile);
    if (tiles <= kUnsplitTiles) return 1;
    return std::clamp(i64{2} * gpu.multiprocessors / blocks, i64{1}, std::min(tiles, kMostSplits));
  }

  Kernel<AttentionArguments> short_{"attention.cuh", instance("Attention", "1")};
  Kernel<AttentionArguments> tall_{"attention.cuh",
                                   instance("Attention", std::to_string(kTallRows))};
  // A tall one with so few registers that two blocks share a multiprocessor.
  Kernel<AttentionArguments> narrow_{"attention.cuh",
                                     instance("Attention", std::to_string(kTallRows), "1")};
  Kernel<MergeArguments> merge_{"attention.cuh", "MergeAttention"};
};

Table::Run attention() {
  return [attend = Attender()](const Job& job) {
    AttentionCall call(job, -2, 0);
    attend(job, call);
  };
}

Table::Run grouped_attention() {
  return [attend = Attender()](const Job& job) {
    const bool heads_first = job.attribute("heads_first").integer != 0;
    AttentionCall call(job, heads_first ? -2 : -3, heads_first ? -3 : -2);
    const std::string zero_rows = job.attribute("zero_rows").string;
    call.arguments.zero_rows = zero_rows == "nan"      ? AttentionArguments::kNan
                               : zero_rows == "hidden" ? AttentionArguments::kHidden
                                                       : AttentionArguments::kNone;
    call.arguments.softcap = float(job.attribute("softcap").real);
    call.arguments.fill = float(job.attribute("fill").real);
    attend(job, call);
  };
}

}  // namespace

// The kernels compute in float32, so float64 is left to the decompositions.
void add_attention(Table& table) {
  for (const char* name : {"float16", "bfloat16", "float32"}) {
    const DType& dtype = dtype_named(name);
    table.add_one("fused_attention", dtype, OARLOCK_KERNEL_STRIDED, attention());
    table.add_one("fused_grouped_attention", dtype, OARLOCK_KERNEL_STRIDED, grouped_attention());
  }
}

}  // namespace oarlock_cuda
