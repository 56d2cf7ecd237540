#include "launch/lines.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

// A kernel of normalise.cuh: for short lines of whole packs, for other dense lines, and for the
// rest.
class Normaliser {
 public:
  template <class... Options>
  Normaliser(const char* name, const DType& dtype, const Options&... options)
      : width_(kPackBytes / dtype.itemsize) {
    const auto kernel = [&](int width, const char* is_short) -> Kernel<NormaliseArguments> {
      return {"normalise.cuh",
              instance(name, dtype.type, std::to_string(width), is_short, options...)};
    };
    short_ = kernel(width_, "true");
    long_ = kernel(width_, "false");
    loose_ = kernel(1, "false");
  }

  static Cleared<NormaliseArguments> arguments_for(const Job& job, const AroundAxis& shape) {
    Cleared<NormaliseArguments> arguments;
    arguments.lines =
        lines_for(LineLayout::contiguous(shape), itemsize_of(job.output()), kCachedPerLane);
    arguments.input = job.input(0).data;
    arguments.output = job.output().data;
    return arguments;
  }

  void launch(const Job& job, const NormaliseArguments& arguments) const {
    const Lines& lines = arguments.lines;
    const int lanes = 1 << lines.lane_bits;
    const bool has_whole_packs = lines.length % width_ == 0;
    bool is_packed = lines.step == 1 && (has_whole_packs || lanes >= 2 * width_);
    for (const void* data : {arguments.input, arguments.other, arguments.weight, arguments.bias})
      is_packed &= is_aligned(data, kPackBytes);
    const bool is_short = has_whole_packs && lines.length <= lanes * kCachedPerLane;
    (!is_packed ? loose_ : is_short ? short_ : long_).launch(job.gpu, blocks_for(lines), arguments);
  }

 private:
  int width_;
  Kernel<NormaliseArguments> short_, long_, loose_;
};

Table::Run softmax(const DType& dtype, const char* takes_log) {
  return [normaliser = Normaliser("Softmax", dtype, takes_log)](const Job& job) {
    auto arguments =
        Normaliser::arguments_for(job, around_axis(job.input(0), job.attribute("axis").integer));
    cut_into_chunks(arguments.lines, job.gpu, kCachedPerLane);
    Scratch states;
    if (arguments.lines.chunks > 1) {
      states = Scratch(job.gpu, arguments.lines.count * arguments.lines.chunks, kLargestState);
      arguments.states = states.data();
      arguments.writes_states = true;
      normaliser.launch(job, arguments);
      arguments.writes_states = false;
    }
    normaliser.launch(job, arguments);
  };
}

// The op's operands are `inputs` tensors, a weight, and perhaps a bias.
Table::Run row_norm(const Normaliser& normaliser, int inputs) {
  return [=](const Job& job) {
    const OarlockAttribute& shape = job.attribute("normalized_shape");
    const i64 length = product_of(shape.integers, shape.integers + shape.count);
    auto arguments = Normaliser::arguments_for(job, {size_of(job.output()) / length, length, 1});
    if (inputs > 1) arguments.other = job.input(1).data;
    arguments.weight = job.optional_data(inputs);
    if (inputs + 1 < job.call.num_inputs) arguments.bias = job.optional_data(inputs + 1);
    arguments.epsilon = job.attribute("epsilon").real;
    normaliser.launch(job, arguments);
  };
}

}  // namespace

void add_normalisation(Table& table) {
  table.add("softmax", DType::kFloat, 0,
            [](const DType& dtype) { return softmax(dtype, "false"); });
  table.add("log_softmax", DType::kFloat, 0,
            [](const DType& dtype) { return softmax(dtype, "true"); });
  const auto add = [&](const char* op, int inputs, const char* name, auto... options) {
    table.add(op, DType::kFloat, 0, [&](const DType& dtype) {
      return row_norm(Normaliser(name, dtype, options...), inputs);
    });
  };
  add("layer_norm", 1, "LayerNorm", "false");
  add("fused_add_layer_norm", 2, "LayerNorm", "true");
  add("rms_norm", 1, "RmsNorm");
}

}  // namespace oarlock_cuda
