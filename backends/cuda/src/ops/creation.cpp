#include "launch/map.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

template <class Arguments>
Arguments filling(const Job& job) {
  Cleared<Arguments> arguments;
  arguments.output = job.output().data;
  arguments.count = size_of(job.output());
  return arguments;
}

template <class Arguments>
void launch_filling(const Job& job, const Kernel<Arguments>& kernel, const Arguments& arguments,
                    int per_thread) {
  kernel.launch(job.gpu, ceil_div(arguments.count, i64{kThreads} * per_thread), arguments);
}

Table::Run constant(const DType& dtype, u64 bits) {
  return [bits, copier = Copier(dtype.itemsize)](const Job& job) {
    Bits128 value{bits, 0};
    copier.copy(job, job.output(),
                {&value, {OARLOCK_DEVICE_CPU, 0}, 0, job.output().dtype, nullptr, nullptr, 0});
  };
}

Table::Run eye(const DType& dtype) {
  const Kernel<EyeArguments> kernel("creation.cuh", instance("Eye", bits_type(dtype.itemsize)));
  return [kernel, one = dtype.one](const Job& job) {
    auto arguments = filling<EyeArguments>(job);
    arguments.one.low = one;
    arguments.columns = divisor_for(job.output().shape[1]);
    arguments.diagonal = job.attribute("k").integer;
    launch_filling(job, kernel, arguments, 1);
  };
}

Kernel<ProgressionArguments> progression(const DType& dtype) {
  return {"creation.cuh", instance("Progression", wrapping_type(dtype))};
}

Table::Run arange(const DType& dtype) {
  return [kernel = progression(dtype)](const Job& job) {
    auto arguments = filling<ProgressionArguments>(job);
    arguments.start = job.attribute("start").real;
    arguments.step = job.attribute("step").real;
    arguments.integer_start = job.attribute("start").integer;
    arguments.integer_step = job.attribute("step").integer;
    launch_filling(job, kernel, arguments, kProgressionRun);
  };
}

Table::Run linspace(const DType& dtype) {
  return [kernel = progression(dtype)](const Job& job) {
    auto arguments = filling<ProgressionArguments>(job);
    arguments.start = job.attribute("start").real;
    arguments.last = job.attribute("stop").real;
    arguments.has_last = job.attribute("endpoint").integer != 0 && arguments.count > 1;
    arguments.step =
        (arguments.last - arguments.start) / double(arguments.count - arguments.has_last);
    launch_filling(job, kernel, arguments, kProgressionRun);
  };
}

RandomArguments::Counter counter_of(const OarlockTensor& scalar) {
  const auto* data = static_cast<const u64*>(scalar.data);
  if (is_on_host(scalar)) return {nullptr, *data};
  return {data, 0};
}

Table::Run random_stream(const char* distribution, const DType& dtype) {
  const Kernel<RandomArguments> kernel("creation.cuh",
                                       instance("Random", distribution, wrapping_type(dtype)));
  const bool is_integer = dtype.kind != DType::kFloat;
  const int per_block = is_integer || dtype.itemsize == 8 ? 2 : 4;
  return [=](const Job& job) {
    auto arguments = filling<RandomArguments>(job);
    arguments.seed = counter_of(job.input(0));
    arguments.draw = counter_of(job.input(1));
    arguments.low = is_integer ? job.attribute("low").integer : 0;
    arguments.span = is_integer ? job.attribute("span").integer : 0;
    launch_filling(job, kernel, arguments, per_block);
  };
}

}  // namespace

void add_creation(Table& table) {
  table.add("zeros", DType::kAny, 0, [](const DType& dtype) { return constant(dtype, 0); });
  table.add("ones", DType::kAny, 0, [](const DType& dtype) { return constant(dtype, dtype.one); });
  table.add("eye", DType::kAny, 0, eye);
  table.add("arange", DType::kReal, 0, arange);
  table.add("linspace", DType::kFloat, 0, linspace);
  const auto add_random = [&](const char* op, unsigned dtypes, const char* distribution) {
    table.add(op, dtypes, OARLOCK_KERNEL_HOST_SCALARS,
              [&](const DType& dtype) { return random_stream(distribution, dtype); });
  };
  add_random("rand", DType::kFloat, "Uniform");
  add_random("randn", DType::kFloat, "Normal");
  add_random("randint", DType::kInteger, "Integers");
}

}  // namespace oarlock_cuda
