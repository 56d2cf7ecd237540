#include "loops/elementwise.h"

#include "loops/conversion.h"
#include "loops/tiled_loop.h"

namespace oarlock_cpu {
namespace {

constexpr int kTensors = 1 + kMaxInputs;  // The output comes first.

using Tensors = std::array<const OarlockTensor*, kTensors>;

bool needs_widening(const Map& map, const OarlockTensor& input) {
  return map.takes_halves && is_half(input);
}

// Runs a float32 loop on rows of half precision. A bool result needs no narrowing.
void run_widened(LoopChoice choice, const Tensors& tensors, void* output, const Rows& inputs,
                 int64_t count) {
  constexpr int64_t kBlock = 512;
  alignas(64) float wide[kTensors][kBlock];
  const Loop widen = widening_loop(*tensors[1]);
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t length = std::min(kBlock, count - start);
    Rows rows{};
    for (int i = 1; i < kTensors && tensors[i] != nullptr; ++i) {
      const bool is_constant = (choice.constants >> i & 1) != 0;
      const auto* halves = static_cast<const uint16_t*>(inputs[i - 1]);
      widen(wide[i], {is_constant ? halves : halves + start}, is_constant ? 1 : length);
      rows[i - 1] = wide[i];
    }
    void* const target = static_cast<char*>(output) + start * itemsize_of(*tensors[0]);
    const bool narrows = is_half(*tensors[0]);
    choice.loop(narrows ? wide[0] : target, rows, length);
    if (narrows) narrowing_loop (*tensors[0])(target, {wide[0]}, length);
  }
}

void run_tiled(const OarlockCall* call, const Map& map, const Tensors& tensors) {
  TiledLoop<kMaxInputs> loop(tensors);
  const LoopChoice choice = choose_loop(map, loop.repeated(), loop.count());
  const bool widens = needs_widening(map, *tensors[1]);
  loop.run(call, map.cost + (widens ? loop.count() * kHalfConversionCost : 0), choice.constants,
           [&](void* output, const Rows& inputs, int64_t count) {
             if (widens) return run_widened(choice, tensors, output, inputs, count);
             choice.loop(output, inputs, count);
           });
}

bool is_one_value(const OarlockTensor& x) {
  return std::all_of(x.strides, x.strides + x.ndim, [](int64_t stride) { return stride == 0; });
}

}  // namespace

void run_map(const OarlockCall* call, const Map& map, const OarlockTensor& output,
             const Inputs& inputs) {
  const int64_t size = size_of(output);
  if (size < kWorkPerTask && size * map.cost < kWorkPerTask && !needs_widening(map, *inputs[0])) {
    // Small calls skip the planning, if one call of a loop does it all.
    Rows rows{};
    unsigned scattered = 0;
    unsigned repeated = 0;
    int count = 0;
    for (; count < kMaxInputs && inputs[count] != nullptr; ++count) {
      rows[count] = inputs[count]->data;
      if (is_contiguous(*inputs[count])) continue;
      scattered |= 2U << count;
      if (is_one_value(*inputs[count])) repeated |= 2U << count;
    }
    const LoopChoice choice = choose_loop(map, repeated, 1 + count);
    if (choice.constants == scattered) return choice.loop(output.data, rows, size);
  }
  run_tiled(call, map, {&output, inputs[0], inputs[1], inputs[2]});
}

void copy_tensor(const OarlockCall* call, const OarlockTensor& target,
                 const OarlockTensor& source) {
  const int64_t size = size_of(target);
  if (size == 0) return;
  if (size < kWorkPerTask && is_contiguous(target) && is_contiguous(source)) {
    std::memcpy(target.data, source.data, size * itemsize_of(target));
  } else {
    TiledLoop<1>({&target, &source}).copy(call);
  }
}

int32_t map_kernel(const OarlockCall* call) {
  Inputs inputs{};
  std::copy_n(call->inputs, call->num_inputs, inputs.begin());
  run_map(call, *static_cast<const Map*>(call->user_data), *call->outputs[0], inputs);
  return OARLOCK_OK;
}

}  // namespace oarlock_cpu
