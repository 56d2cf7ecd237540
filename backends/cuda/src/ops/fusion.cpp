// The ops whose kernels are generated: a program of elementwise ops, and a reduction of one.
#include <array>

#include "launch/axes.h"
#include "launch/reducer.h"
#include "ops/families.h"
#include "ops/map_program.h"

namespace oarlock_cuda {
namespace {

void run_program(const Job& job) {
  const MapProgram& program = program_of(job.call);
  MapInputs inputs;
  for (int i = 0; i < job.call.num_inputs; ++i) inputs.add(job.input(i));
  for (const double& number : program.numbers) inputs.add(number);
  run_map(job, program.kernel, job.output(), inputs);
}

// The operands of a reduction, broadcast, with the reduced axes moved up to the last of them.
class ReducedOperands {
 public:
  explicit ReducedOperands(const Job& job) : terms(job.output()), strides_(job.call.num_inputs) {
    const auto operands = job.call.inputs;
    int rank = 0;
    for (int i = 0; i < job.call.num_inputs; ++i) rank = std::max(rank, operands[i]->ndim);
    const OarlockAttribute& axes = job.attribute("axes");
    u64 reduced = 0;
    for (i64 i = 0; i < axes.count; ++i) reduced |= u64{1} << (axes.integers[i] + rank) % rank;

    terms.ndim = 0;
    i64* const groups[] = {&shape.outer, &shape.length, &shape.inner};
    for (int group = 0; group < 3; ++group) {
      for (int axis = 0; axis < rank; ++axis) {
        const u64 from_here = reduced >> axis;
        if (group == (from_here == 0 ? 2 : int(from_here & 1)))
          *groups[group] *= add_axis(job, axis - rank);
      }
    }
    for (int axis = 0; axis < rank; ++axis)
      term_strides_[axis] = product_of(lengths_ + axis + 1, lengths_ + rank);
    terms.data = nullptr;
    terms.shape = lengths_;
    terms.strides = term_strides_;
    for (int i = 0; i < job.call.num_inputs; ++i) {
      OarlockTensor view = job.input(i);
      view.strides = strides_[i].data();
      inputs.add(view);
    }
  }
  ReducedOperands(const ReducedOperands&) = delete;
  ReducedOperands& operator=(const ReducedOperands&) = delete;

  AroundAxis shape{1, 1, 1};
  OarlockTensor terms;  // Contiguous, and without memory.
  MapInputs inputs;

 private:
  // Takes an axis that is counted from the end, and returns its length.
  i64 add_axis(const Job& job, int axis) {
    i64 length = 1;
    for (int i = 0; i < job.call.num_inputs; ++i) {
      const OarlockTensor& x = job.input(i);
      if (is_broadcast(&x, axis)) continue;
      length = length_from_end(x, axis);
      strides_[i][terms.ndim] = stride_from_end(&x, axis);
    }
    return lengths_[terms.ndim++] = length;
  }

  int64_t lengths_[OARLOCK_MAX_RANK];
  int64_t term_strides_[OARLOCK_MAX_RANK];
  std::vector<std::array<int64_t, OARLOCK_MAX_RANK>> strides_;
};

Function& map_reduce_kernel(const MapKernel& map, const Reducer& reducer, bool takes_columns) {
  return Function::named(
      "map_reduce.cuh",
      instance("MapReduce", reducer.type(), map.type(), takes_columns ? "true" : "false"),
      map.formula().definition);
}

// False, with nothing done, unless the lines are of whole packs. Without those it does not pay.
bool try_reducing_as_computed(const Job& job, const MapKernel& map, const Reducer& reducer,
                              const ReducedOperands& operands, const ReduceArguments& reducing) {
  using Arguments = MapReduceArguments<kMostMapInputs>;
  Arguments arguments;
  std::memset(&arguments, 0, offsetof(Arguments, map));
  const int width = describe_packed_map(job, map, operands.terms, operands.inputs, arguments.map);
  const AroundAxis& shape = operands.shape;
  const bool takes_columns = shape.inner > 1;
  LineLayout layout = LineLayout::contiguous(shape);
  i64& packed_length = takes_columns ? layout.shape.inner : layout.shape.length;
  if (width == 0 || packed_length % width != 0) return false;
  packed_length /= width;
  (takes_columns ? layout.inner_stride : layout.step) = width;

  ReduceArguments& pass = arguments.reduce = reducing;
  pass.lines = lines_for(layout, kPackBytes, kMapPacks);
  cut_into_chunks(pass.lines, job.gpu, kMapPacks);
  const AroundAxis chunks{shape.outer, pass.lines.chunks, shape.inner};
  pass.writes_states = chunks.length > 1;
  Scratch states(job.gpu, pass.writes_states ? size_of(job.output()) * chunks.length : 0,
                 kLargestState);
  pass.output = pass.writes_states ? states.data() : job.output().data;
  map_reduce_kernel(map, reducer, takes_columns)
      .launch(job.gpu, blocks_for(pass.lines), &arguments,
              offsetof(Arguments, map) + map_argument_bytes(operands.inputs.size()));
  if (pass.writes_states) {
    pass.input = states.data();
    pass.reads_states = true;
    reducer.reduce(job, LineLayout::contiguous(chunks), true, pass, states);
  }
  return true;
}

Table::Run map_reduce(const DType& dtype) {
  return [sum = Reducer(instance("Sum", dtype.type), dtype.itemsize),
          max = Reducer(instance("Extreme", dtype.type, "true"), dtype.itemsize),
          min = Reducer(instance("Extreme", dtype.type, "false"), dtype.itemsize)](const Job& job) {
    const std::string_view name = job.attribute("reduction").string;
    const Reducer& reducer = name == "max" ? max : name == "min" ? min : sum;
    const MapProgram& program = program_of(job.call);
    ReducedOperands operands(job);
    for (const double& number : program.numbers) operands.inputs.add(number);
    const bool has_terms = operands.shape.length > 0;
    Cleared<ReduceArguments> arguments;
    arguments.divisor = name == "mean" ? double(operands.shape.length) : 1;
    if (has_terms && try_reducing_as_computed(job, program.kernel, reducer, operands, arguments))
      return;
    Scratch terms(job.gpu, size_of(operands.terms), itemsize_of(job.output()));
    arguments.input = operands.terms.data = terms.data();
    if (has_terms) run_map(job, program.kernel, operands.terms, operands.inputs);
    reducer.reduce(job, LineLayout::contiguous(operands.shape), true, arguments, terms);
  };
}

// Puts kernels of each kind that is made on demand among those that `--compile-only` compiles.
void add_examples() {
  example_program(
      "multiply float16 %0 %1; add float16 %3 %2; gelu float16 %4 approximate=true; "
      "hardsigmoid float16 %5 slope=0.2 offset=0.5",
      {"float16", "float16", "float16"});
  example_program(
      "astype float32 %1; greater bool %0 %4; clip float32 %0 none %2; logical_and bool %5 %3; "
      "where float32 %7 %6 %4",
      {"float32", "int64", "float32", "bool"}, 0b100);
  const MapKernel product =
      example_program("multiply bfloat16 %0 %1", {"bfloat16", "bfloat16"}).kernel;
  product.gathering(0b10);
  for (const bool takes_columns : {false, true})
    map_reduce_kernel(product, Reducer("Sum<bf16>", 2), takes_columns);
}

}  // namespace

void add_fusion(Table& table) {
  add_examples();
  table.add(
      "fused_map", DType::kOrdered, kMapFlags, [](const DType& /*dtype*/) { return run_program; },
      decline_program);
  table.add("fused_map_reduce", DType::kFloat, kMapFlags & ~OARLOCK_KERNEL_IN_PLACE, map_reduce,
            decline_program);
}

}  // namespace oarlock_cuda
