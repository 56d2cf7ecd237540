#include "launch/lines.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

// A kernel of normalise.cuh, for packs and for single elements.
class Normaliser {
 public:
  template <class... Options>
  Normaliser(const char* name, const DType& dtype, const Options&... options)
      : width_(kPackBytes / dtype.itemsize),
        packed_("normalise.cuh", instance(name, dtype.type, std::to_string(width_), options...)),
        loose_("normalise.cuh", instance(name, dtype.type, "1", options...)) {}

  void launch(const Job& job, const AroundAxis& shape, NormaliseArguments& arguments) const {
    arguments.lines =
        lines_for(LineLayout::contiguous(shape), itemsize_of(job.output()), kCachedPerLane);
    arguments.input = job.input(0).data;
    arguments.output = job.output().data;
    bool is_packed = shape.inner == 1 && shape.length % width_ == 0;
    for (const void* data : {arguments.input, arguments.weight, arguments.bias})
      is_packed &= is_aligned(data, kPackBytes);
    (is_packed ? packed_ : loose_).launch(job.gpu, blocks_for(arguments.lines), arguments);
  }

 private:
  int width_;
  Kernel<NormaliseArguments> packed_;
  Kernel<NormaliseArguments> loose_;
};

Table::Run softmax(const DType& dtype, const char* takes_log) {
  return [normaliser = Normaliser("Softmax", dtype, takes_log)](const Job& job) {
    Cleared<NormaliseArguments> arguments;
    normaliser.launch(job, around_axis(job.input(0), job.attribute("axis").integer), arguments);
  };
}

Table::Run layer_norm(const DType& dtype) {
  return [normaliser = Normaliser("LayerNorm", dtype)](const Job& job) {
    const OarlockAttribute& shape = job.attribute("normalized_shape");
    const i64 length = product_of(shape.integers, shape.integers + shape.count);
    Cleared<NormaliseArguments> arguments;
    arguments.weight = job.optional(1) != nullptr ? job.input(1).data : nullptr;
    arguments.bias = job.optional(2) != nullptr ? job.input(2).data : nullptr;
    arguments.epsilon = job.attribute("epsilon").real;
    normaliser.launch(job, {size_of(job.output()) / length, length, 1}, arguments);
  };
}

}  // namespace

void add_normalisation(Table& table) {
  table.add("softmax", DType::kFloat, 0,
            [](const DType& dtype) { return softmax(dtype, "false"); });
  table.add("log_softmax", DType::kFloat, 0,
            [](const DType& dtype) { return softmax(dtype, "true"); });
  table.add("layer_norm", DType::kFloat, 0, layer_norm);
}

}  // namespace oarlock_cuda
