// float16 and bfloat16, by way of the float32 kernels.
#include "kernels/half_precision.h"

#include <string_view>

#include "kernels/families.h"
#include "loops/conversion.h"
#include "loops/reduction.h"
#include "support/inner_call.h"

namespace oarlock_cpu {
namespace {

constexpr int kMostOperands = 8;

// Their kernels get float32 copies of whole operands. Each has at most kMostOperands.
constexpr std::string_view kWidenedWhole[] = {"adam_step",
                                              "argmax",
                                              "argmin",
                                              "argsort",
                                              "cumulative_prod",
                                              "cumulative_sum",
                                              "euclidean_norm",
                                              "fused_add_layer_norm",
                                              "fused_attention_grad",
                                              "fused_group_norm",
                                              "fused_rotary",
                                              "index_add",
                                              "layer_norm",
                                              "layer_norm_grad",
                                              "log_softmax",
                                              "max",
                                              "mean",
                                              "min",
                                              "prod",
                                              "randn",
                                              "rms_norm",
                                              "scaled_add",
                                              "searchsorted",
                                              "softmax",
                                              "softmax_cross_entropy",
                                              "softmax_cross_entropy_grad",
                                              "softmax_grad",
                                              "sort",
                                              "std",
                                              "sum",
                                              "top_positions",
                                              "var",
                                              "within_tolerance"};
// So do those of every op whose name has one of these in it.
constexpr std::string_view kWidenedFamilies[] = {"batch_norm", "conv2d", "pool2d", "recurrence",
                                                 "resample"};

bool is_widened_whole(std::string_view op) {
  const auto is_in_name = [op](std::string_view part) { return op.find(part) != op.npos; };
  return std::count(std::begin(kWidenedWhole), std::end(kWidenedWhole), op) > 0 ||
         std::any_of(std::begin(kWidenedFamilies), std::end(kWidenedFamilies), is_in_name);
}

// Room for the distinct elements of a half-precision tensor, in float32. What repeats still does.
class WideTensor {
 public:
  bool allocate(const OarlockCall* call, const OarlockTensor& half) {
    int64_t size = 1;
    for (int axis = half.ndim - 1; axis >= 0; --axis) {
      const bool repeats = half.strides[axis] == 0 && half.shape[axis] > 1;
      distinct_[axis] = repeats ? 1 : half.shape[axis];
      strides_[axis] = repeats ? 0 : size;
      size *= distinct_[axis];
    }
    half_ = wide_ = half;
    wide_.dtype = {OARLOCK_TYPE_FLOAT, 32, 1};
    wide_.strides = strides_;
    wide_.data = scratch<float>(call, std::max<int64_t>(size, 1));
    return wide_.data != nullptr;
  }

  void widen(const OarlockCall* call) { convert(call, widening_loop(half_), wide_, half_); }
  void narrow(const OarlockCall* call) { convert(call, narrowing_loop(half_), half_, wide_); }
  const OarlockTensor* tensor() const { return &wide_; }

 private:
  void convert(const OarlockCall* call, Loop loop, OarlockTensor target, OarlockTensor source) {
    target.shape = source.shape = distinct_;
    if (size_of(target) > 0) run_map(call, {loop, kHalfConversionCost}, target, {&source});
  }

  OarlockTensor half_;
  OarlockTensor wide_;
  int64_t distinct_[OARLOCK_MAX_RANK];
  int64_t strides_[OARLOCK_MAX_RANK];
};

// Runs the float32 kernel in `user_data`.
int32_t widened_kernel(const OarlockCall* call) {
  return run_widened(call, *static_cast<const OarlockKernel*>(call->user_data), 0, 0);
}

}  // namespace

int32_t run_widened(const OarlockCall* call, const OarlockKernel& kernel, int32_t first_weight,
                    int32_t weights) {
  WideTensor wide_inputs[kMostOperands];
  WideTensor* wide = wide_inputs;
  std::vector<const OarlockTensor*> inputs(call->inputs, call->inputs + call->num_inputs);
  for (int32_t i = 0; i < call->num_inputs; ++i) {
    const bool is_weight = i >= first_weight && i < first_weight + weights;
    if (is_weight || inputs[i] == nullptr || !is_half(*inputs[i])) continue;
    if (kernel.run == reduction_kernel) continue;  // It widens a block at a time.
    if (!wide->allocate(call, *inputs[i])) return OARLOCK_MEMORY_ERROR;
    wide->widen(call);
    inputs[i] = (wide++)->tensor();
  }
  WideTensor wide_outputs[kMostOperands];
  std::array<const OarlockTensor*, kMostOperands> outputs{};
  for (int32_t i = 0; i < call->num_outputs; ++i) {
    outputs[i] = call->outputs[i];
    if (!is_half(*outputs[i])) continue;
    if (!wide_outputs[i].allocate(call, *outputs[i])) return OARLOCK_MEMORY_ERROR;
    outputs[i] = wide_outputs[i].tensor();
  }

  const int32_t status = run_inner(call, kernel, inputs.data(), call->num_inputs, outputs.data());
  for (int32_t i = 0; i < call->num_outputs && status == OARLOCK_OK; ++i) {
    if (is_half(*call->outputs[i])) wide_outputs[i].narrow(call);
  }
  return status;
}

void add_half_precision(KernelTable& table) {
  const size_t count = table.kernels.size();
  table.kernels.reserve(3 * count);  // So that the float32 kernels stay where they are.
  for (size_t i = 0; i < count; ++i) {
    const OarlockKernel& kernel = table.kernels[i];
    if (std::string_view(kernel.dtype) != kDTypeName<float>) continue;
    if (table.find(kernel.op, kDTypeName<Float16>) != nullptr) continue;
    for (const char* dtype : {kDTypeName<Float16>, kDTypeName<BFloat16>}) {
      if (kernel.flags == kMapFlags) {  // `run_map` widens for it.
        table.add(kernel.op, dtype, kernel.flags, kernel.run, kernel.user_data);
      } else if (is_widened_whole(kernel.op)) {
        table.add(kernel.op, dtype, kernel.flags, widened_kernel, &kernel);
        table.kernels.back().decline = kernel.decline;
      }
    }
  }
}

}  // namespace oarlock_cpu
