#include "kernels/families.h"
#include "loops/tile_copy.h"
#include "support/call.h"
#include "support/convert.h"

namespace oarlock_cpu {
namespace {

int32_t fill(const OarlockCall* call, const void* value) {
  const OarlockTensor& output = *call->outputs[0];
  const int itemsize = itemsize_of(output);
  const int64_t grain = 8 * kWorkPerTask / itemsize;
  parallel_for(call, size_of(output), grain, [&](int64_t begin, int64_t end, int /*worker*/) {
    copy_tile({data_of<char>(&output) + begin * itemsize, 0, 1}, {value, 0, 0}, 1, end - begin,
              itemsize);
  });
  return OARLOCK_OK;
}

int32_t full(const OarlockCall* call) { return fill(call, call->inputs[0]->data); }

int32_t zeros(const OarlockCall* call) {
  const std::complex<double> widest_zero;
  return fill(call, &widest_zero);
}

template <class Tag>
int32_t ones(const OarlockCall* call) {
  const Stored<Tag> one = convert<Tag, Bool>(1);
  return fill(call, &one);
}

template <class Tag>
int32_t eye(const OarlockCall* call) {
  zeros(call);
  const OarlockTensor& output = *call->outputs[0];
  const int64_t rows = output.shape[0];
  const int64_t columns = output.shape[1];
  const int64_t k = std::clamp(attribute(call, "k").integer, -rows, columns);
  for (int64_t row = std::max<int64_t>(0, -k); row < std::min(rows, columns - k); ++row) {
    data_of<Stored<Tag>>(&output)[row * columns + row + k] = convert<Tag, Bool>(1);
  }
  return OARLOCK_OK;
}

// Element `i` is `start + i * step`, computed in Number.
template <class T, class Number>
void fill_progression(const OarlockCall* call, Number start, Number step) {
  parallel_for(call, call->outputs[0]->shape[0], kWorkPerTask,
               [=](int64_t begin, int64_t end, int) {
                 T* __restrict output = data_of<T>(call->outputs[0]);
                 // Counting in 32 bits within a block lets the conversion to double vectorise.
                 for (int64_t block = begin; block < end; block += kWorkPerTask) {
                   const auto count = int32_t(std::min(kWorkPerTask, end - block));
                   for (int32_t i = 0; i < count; ++i)
                     output[block + i] = convert<T, Number>(start + (Number(block) + i) * step);
                 }
               });
}

template <class T>
int32_t arange(const OarlockCall* call) {
  const OarlockAttribute& start = attribute(call, "start");
  const OarlockAttribute& step = attribute(call, "step");
  if constexpr (!std::is_integral_v<T>) {
    fill_progression<T>(call, start.real, step.real);
  } else {
    fill_progression<T>(call, start.integer, step.integer);
  }
  return OARLOCK_OK;
}

template <class T>
int32_t linspace(const OarlockCall* call) {
  const double start = attribute(call, "start").real;
  const double stop = attribute(call, "stop").real;
  const int64_t count = call->outputs[0]->shape[0];
  const bool ends_at_stop = attribute(call, "endpoint").integer != 0 && count > 1;
  fill_progression<T>(call, start, (stop - start) / double(ends_at_stop ? count - 1 : count));
  if (ends_at_stop) data_of<T>(call->outputs[0])[count - 1] = convert<T, double>(stop);
  return OARLOCK_OK;
}

}  // namespace

void add_creation(KernelTable& table) {
  table.add_for_all("full", 0, full);
  table.add_for_all("zeros", 0, zeros);
  table.add_each<AllTypes>("ones", 0, [](auto type) { return ones<typename decltype(type)::Tag>; });
  table.add_each<AllTypes>("eye", 0, [](auto type) { return eye<typename decltype(type)::Tag>; });
  table.add_each<WithHalves<Reals>>("arange", 0,
                                    [](auto type) { return arange<ElementOf<decltype(type)>>; });
  table.add_each<WithHalves<Floats>>("linspace", 0,
                                     [](auto type) { return linspace<ElementOf<decltype(type)>>; });
}

}  // namespace oarlock_cpu
