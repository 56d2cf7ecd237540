// conv2d, its fused form and its two gradients.
#include "images/convolution.h"

#include "kernels/families.h"

namespace oarlock_cpu {
namespace {

Convolution read_shape(const OarlockCall* call, const OarlockTensor* x, const OarlockTensor* weight,
                       const OarlockTensor* y) {
  const int64_t groups = attribute(call, "groups").integer;
  const auto slide = [&](int axis) {
    return Slide(call, axis, x->shape[2 + axis], y->shape[2 + axis], weight->shape[2 + axis],
                 attribute(call, "dilation").integers[axis]);
  };
  return {x->shape[0], groups, weight->shape[1], weight->shape[0] / groups, slide(0), slide(1)};
}

int32_t status(bool had_memory) { return had_memory ? OARLOCK_OK : OARLOCK_MEMORY_ERROR; }

template <class T>
int32_t conv2d(const OarlockCall* call) {
  const Convolution shape = read_shape(call, call->inputs[0], call->inputs[1], call->outputs[0]);
  const Epilogue<T> epilogue{data_of<T>(call->outputs[0]), nullptr, data_of<T>(call->inputs[2])};
  return status(convolve(call, shape, false, data_of<T>(call->inputs[0]), epilogue));
}

// Only this op's accuracy allows for Winograd's method.
template <class T>
int32_t fused_conv2d(const OarlockCall* call) {
  const Convolution shape = read_shape(call, call->inputs[0], call->inputs[1], call->outputs[0]);
  const T* x = data_of<T>(call->inputs[0]);
  const Epilogue<T> epilogue{data_of<T>(call->outputs[0]), data_of<T>(call->inputs[2]),
                             data_of<T>(call->inputs[3]), data_of<T>(call->inputs[4]),
                             attribute(call, "relu").integer != 0};
  bool is_done = false;
  if constexpr (std::is_same_v<T, float>) {
    if (winograd_pays(shape) && !convolve_by_winograd(call, shape, x, epilogue, is_done)) {
      return OARLOCK_MEMORY_ERROR;
    }
  }
  return status(is_done || convolve(call, shape, false, x, epilogue));
}

template <class T>
int32_t conv2d_input_grad(const OarlockCall* call) {
  const Convolution shape = read_shape(call, call->outputs[0], call->inputs[1], call->inputs[0]);
  const Epilogue<T> epilogue{data_of<T>(call->outputs[0])};
  return status(convolve(call, shape, true, data_of<T>(call->inputs[0]), epilogue));
}

template <class T>
int32_t conv2d_weight_grad(const OarlockCall* call) {
  const Convolution shape = read_shape(call, call->inputs[1], call->outputs[0], call->inputs[0]);
  T* const output = data_of<T>(call->outputs[0]);
  if (shape.images == 0) {
    std::fill_n(output, size_of(*call->outputs[0]), 0);
    return OARLOCK_OK;
  }
  return status(weight_gradient(call, shape, data_of<T>(call->inputs[0]),
                                data_of<T>(call->inputs[1]), output));
}

}  // namespace

void add_convolution(KernelTable& table) {
  Floats::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    table.add("conv2d", kDTypeName<T>, 0, conv2d<T>);
    table.add("fused_conv2d", kDTypeName<T>, 0, fused_conv2d<T>);
    table.add("conv2d_input_grad", kDTypeName<T>, 0, conv2d_input_grad<T>);
    table.add("conv2d_weight_grad", kDTypeName<T>, 0, conv2d_weight_grad<T>);
  });
}

}  // namespace oarlock_cpu
