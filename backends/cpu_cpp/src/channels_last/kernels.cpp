// The ops on images of shape (N, H, W, C): fused convolutions, and pools.
#include "channels_last/kernels.h"

#include <string_view>

#include "channels_last/convolution.h"
#include "images/spans.h"

namespace oarlock_cpu::channels_last {
namespace {

enum Input : uint8_t { kImages, kWeight, kGate, kScale, kBias, kResidual };

// In the order of Activation.
constexpr std::string_view kActivations[] = {"none",      "leaky_relu", "hardsigmoid",
                                             "hardswish", "sigmoid",    "silu",
                                             "tanh",      "gelu",       "gelu_tanh"};
constexpr int64_t kMostPhases = 4096;
constexpr int64_t kLongestChain = 256;

Epilogue read_epilogue(const OarlockCall* call) {
  const auto input = [&](Input index) { return data_of<const float>(call->inputs[index]); };
  Epilogue epilogue{data_of<float>(call->outputs[0]), input(kScale), input(kBias)};
  const std::string_view name = attribute(call, "activation").string;
  epilogue.alpha = float(attribute(call, "alpha").real);
  epilogue.beta = float(attribute(call, "beta").real);
  if (name == "relu") {
    epilogue.low = 0;
  } else if (name == "clip") {
    epilogue.low = epilogue.alpha;
    epilogue.high = epilogue.beta;
  } else {
    epilogue.activation = Activation(
        std::find(std::begin(kActivations), std::end(kActivations), name) - kActivations);
  }
  const bool is_last = attribute(call, "residual_last").integer != 0 && name != "none";
  (is_last ? epilogue.addend : epilogue.residual) = input(kResidual);
  return epilogue;
}

Layer read_layer(const OarlockCall* call, bool transposed) {
  const OarlockTensor& x = *call->inputs[kImages];
  const OarlockTensor& y = *call->outputs[0];
  const int64_t* const weight = call->inputs[kWeight]->shape;
  const int64_t groups = attribute(call, "groups").integer;
  const auto slide = [&](int axis) {
    return Slide(call, axis, (transposed ? y : x).shape[1 + axis],
                 (transposed ? x : y).shape[1 + axis], weight[2 + axis],
                 attribute(call, "dilation").integers[axis]);
  };
  return {{x.shape[0], groups, weight[1], weight[0] / groups, slide(0), slide(1)},
          transposed,
          data_of<float>(&x),
          {data_of<float>(call->inputs[kGate]), float(attribute(call, "input_slope").real)},
          read_epilogue(call)};
}

bool apply_prologue(const OarlockCall* call, Layer& layer) {
  const int64_t* const shape = call->inputs[kImages]->shape;
  const int64_t area = shape[1] * shape[2];
  const int64_t channels = shape[3];
  auto* const copy = scratch<float>(call, shape[0] * area * channels + 1);
  if (copy == nullptr) return false;
  parallel_for(call, shape[0] * area, grain_for(channels), [&](int64_t begin, int64_t end, int) {
    layer.prologue.apply(copy + begin * channels, layer.x, channels, area, begin, end);
  });
  layer.x = copy;
  layer.prologue = {nullptr, 1};
  return true;
}

bool convolve(const OarlockCall* call, Layer layer) {
  const bool is_taken = has_own_rows(layer) && !is_depthwise(layer);
  if (layer.prologue.is_needed() && !is_taken && !apply_prologue(call, layer)) return false;
  if (is_depthwise(layer)) return convolve_depthwise(call, layer);
  bool is_done = false;
  if (winograd_pays(layer) && !convolve_by_winograd(call, layer, is_done)) return false;
  return is_done || convolve_directly(call, layer);
}

template <bool Transposed>
int32_t convolution(const OarlockCall* call) {
  return convolve(call, read_layer(call, Transposed)) ? OARLOCK_OK : OARLOCK_MEMORY_ERROR;
}

const char* decline_vast_strides(const OarlockCall* call) {
  const int64_t* const stride = attribute(call, "stride").integers;
  return stride[0] * stride[1] > kMostPhases ? "the strides are too long" : nullptr;
}

const char* decline_long_sums(const OarlockCall* call) {
  const int64_t* const size = attribute(call, "kernel_size").integers;
  return std::max(size[0], size[1]) > kLongestChain ? "the window is too long" : nullptr;
}

// One vector of channels of a window. `x` is its first pixel.
template <pools::Kind Pool, class At>
V pooled(const float* x, At at, int64_t rows, int64_t row_pitch, int64_t columns, int64_t pitch) {
  V total(Pool == pools::Kind::Largest ? -kInfinity<float> : 0.0F);
  xsimd::batch_bool<float> has_nan(false);
  for (; rows > 0; --rows, x += row_pitch) {
    V row(0.0F);
    for (int64_t i = 0; i < columns; ++i) {
      const V value = at.read(x + i * pitch);
      if constexpr (Pool == pools::Kind::Largest) {
        total = xsimd::max(total, value);
        has_nan = has_nan | xsimd::isnan(value);
      } else {
        row += value;
      }
    }
    if constexpr (Pool == pools::Kind::Mean) total += row;
  }
  return xsimd::select(has_nan, V(std::numeric_limits<float>::quiet_NaN()), total);
}

template <pools::Kind Pool>
int32_t pool(const OarlockCall* call) {
  const OarlockTensor& x = *call->inputs[0];
  const OarlockTensor& y = *call->outputs[0];
  const pools::Axis down = read_axis(call, Pool, 0, x.shape[1], y.shape[1]);
  const pools::Axis across = read_axis(call, Pool, 1, x.shape[2], y.shape[2]);
  if (down.spans == nullptr || across.spans == nullptr) return OARLOCK_MEMORY_ERROR;
  const int64_t channels = x.shape[3];
  const int64_t row_pitch = across.length * channels;
  const int64_t* const size = attribute(call, "kernel_size").integers;
  const auto run = [&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t line = begin / across.windows; begin < end; ++line) {
      const pools::Span rows = down.spans[line % down.windows];
      const float* const top =
          data_of<float>(&x) + (line / down.windows * down.length + rows.begin) * row_pitch;
      for (; begin < std::min(end, (line + 1) * across.windows); ++begin) {
        const pools::Span columns = across.spans[begin - line * across.windows];
        float* const target = data_of<float>(&y) + begin * channels;
        const auto divisor = float(rows.divisor * columns.divisor);
        for_each_vector<float>(channels, [=](auto at) {
          const V total = pooled<Pool>(top + columns.begin * channels, at, rows.end - rows.begin,
                                       row_pitch, columns.end - columns.begin, channels);
          at.write(target, Pool == pools::Kind::Mean ? total / divisor : total);
        });
      }
    }
  };
  parallel_for(call, size_of(y) / channels,
               grain_for(capped_product({size[0], size[1], channels + kWidth})), run);
  return OARLOCK_OK;
}

}  // namespace

void add_kernels(KernelTable& table) {
  const char* const dtype = kDTypeName<float>;
  table.add("fused_conv_nhwc", dtype, 0, convolution<false>);
  table.add("fused_conv_transpose_nhwc", dtype, 0, convolution<true>);
  table.kernels.back().decline = decline_vast_strides;
  table.add("max_pool_nhwc", dtype, 0, pool<pools::Kind::Largest>);
  table.add("avg_pool_nhwc", dtype, 0, pool<pools::Kind::Mean>);
  table.kernels.back().decline = decline_long_sums;
}

}  // namespace oarlock_cpu::channels_last
