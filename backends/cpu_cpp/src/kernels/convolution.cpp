// conv2d, its fused form and its two gradients.
#include "images/convolution.h"

#include "channels_last/kernels.h"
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

// The kernels copy the padding too, so they decline if it is much larger than the image.
const char* decline_vast_padding(const Convolution& shape) {
  const auto area = [&](auto length) {
    return double(length(shape.down)) * double(length(shape.across));
  };
  const double padded = area([](const Slide& s) { return s.before + s.length + s.after; });
  const double needed = area([](const Slide& s) { return s.length; }) +
                        area([](const Slide& s) { return s.windows; }) * double(shape.taps());
  return padded > 16 * needed + 16384 ? "the padding is far larger than what is read" : nullptr;
}

Convolution forward_shape(const OarlockCall* call) {
  return read_shape(call, call->inputs[0], call->inputs[1], call->outputs[0]);
}

Convolution input_grad_shape(const OarlockCall* call) {
  return read_shape(call, call->outputs[0], call->inputs[1], call->inputs[0]);
}

Convolution weight_grad_shape(const OarlockCall* call) {
  return read_shape(call, call->inputs[1], call->outputs[0], call->inputs[0]);
}

template <class T, Convolution (*Shape)(const OarlockCall*),
          bool (*Run)(const OarlockCall*, const Convolution&)>
void add(KernelTable& table, const char* op) {
  table.add(op, kDTypeName<T>, 0, [](const OarlockCall* call) -> int32_t {
    return Run(call, Shape(call)) ? OARLOCK_OK : OARLOCK_MEMORY_ERROR;
  });
  table.kernels.back().decline = [](const OarlockCall* call) {
    return decline_vast_padding(Shape(call));
  };
}

template <class T>
bool conv2d(const OarlockCall* call, const Convolution& shape) {
  const Epilogue<T> epilogue{data_of<T>(call->outputs[0]), nullptr, data_of<T>(call->inputs[2])};
  return convolve(call, shape, false, data_of<T>(call->inputs[0]), epilogue);
}

// Only this op's tolerance allows for Winograd's method.
template <class T>
bool fused_conv2d(const OarlockCall* call, const Convolution& shape) {
  const T* x = data_of<T>(call->inputs[0]);
  const Epilogue<T> epilogue{data_of<T>(call->outputs[0]), data_of<T>(call->inputs[2]),
                             data_of<T>(call->inputs[3]), data_of<T>(call->inputs[4]),
                             attribute(call, "relu").integer != 0};
  bool is_done = false;
  if constexpr (std::is_same_v<T, float>) {
    if (winograd_pays(shape) && !convolve_by_winograd(call, shape, x, epilogue, is_done)) {
      return false;
    }
  }
  return is_done || convolve(call, shape, false, x, epilogue);
}

template <class T>
bool conv2d_input_grad(const OarlockCall* call, const Convolution& shape) {
  const Epilogue<T> epilogue{data_of<T>(call->outputs[0])};
  return convolve(call, shape, true, data_of<T>(call->inputs[0]), epilogue);
}

template <class T>
bool conv2d_weight_grad(const OarlockCall* call, const Convolution& shape) {
  T* const output = data_of<T>(call->outputs[0]);
  if (shape.images == 0) {
    std::fill_n(output, size_of(*call->outputs[0]), 0);
    return true;
  }
  return weight_gradient(call, shape, data_of<T>(call->inputs[0]), data_of<T>(call->inputs[1]),
                         output);
}

}  // namespace

void add_convolution(KernelTable& table) {
  Floats::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    add<T, forward_shape, conv2d<T>>(table, "conv2d");
    add<T, forward_shape, fused_conv2d<T>>(table, "fused_conv2d");
    add<T, input_grad_shape, conv2d_input_grad<T>>(table, "conv2d_input_grad");
    add<T, weight_grad_shape, conv2d_weight_grad<T>>(table, "conv2d_weight_grad");
  });
  channels_last::add_kernels(table);
}

}  // namespace oarlock_cpu
