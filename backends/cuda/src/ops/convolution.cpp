// conv2d, its fused form and its two gradients, each stated as a product for a Convolver.
#include <numeric>

#include "launch/convolver.h"
#include "launch/slide.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

using ConvolutionAxis = ConvolutionArguments::Axis;

constexpr i64 kMostElements = INT32_MAX;

void* element_address(const OarlockTensor& x, i64 elements) {
  return static_cast<char*>(x.data) + elements * itemsize_of(x);
}

// Evenly spaced positions along one spatial axis.
struct Positions {
  i64 count;
  i64 stride;       // In the matrix or the output.
  i64 first, step;  // In the images.
};

ConvolutionAxis convolution_axis(i64 planes, i64 plane_stride, i64 image_stride,
                                 const Positions& down, const Positions& across) {
  return {u32(planes * down.count * across.count),
          short_divisor_for(down.count),
          short_divisor_for(across.count),
          u32(plane_stride),
          u32(down.stride),
          u32(across.stride),
          u32(image_stride),
          u32(down.first),
          u32(across.first),
          u32(down.step),
          u32(across.step)};
}

// The operands and the result of the convolution, whichever of them an op computes.
struct ConvolutionLayer {
  ConvolutionLayer(const OarlockCall& call, const OarlockTensor& x, const OarlockTensor& weight,
                   const OarlockTensor& y)
      : x(x),
        weight(weight),
        y(y),
        images(x.shape[0]),
        groups(attribute_of(call, "groups").integer),
        channels(weight.shape[1]),
        filters(weight.shape[0] / groups),
        down(call, 0, x, y, weight.shape[2], attribute_of(call, "dilation").integers[0]),
        across(call, 1, x, y, weight.shape[3], attribute_of(call, "dilation").integers[1]),
        pixels(down.length * across.length),
        windows(down.windows * across.windows),
        taps(down.size * across.size) {}

  // The elements of a filter, and the windows of the batch.
  ConvolutionAxis filter_axis() const {
    return convolution_axis(channels, taps, pixels, {down.size, across.size, 0, down.dilation},
                            {across.size, 1, 0, across.dilation});
  }
  ConvolutionAxis window_axis() const {
    return convolution_axis(images, y.shape[1] * windows, x.shape[1] * pixels,
                            {down.windows, across.windows, -down.before, down.stride},
                            {across.windows, 1, -across.before, across.stride});
  }

  // Everything but the axes and the strides of the matrix and the output.
  Cleared<ConvolutionArguments> product(const OarlockTensor& matrix, const OarlockTensor& source,
                                        const OarlockTensor& output, i64 rows) const {
    Cleared<ConvolutionArguments> arguments;
    arguments.groups = short_divisor_for(groups);
    arguments.group_rows = short_divisor_for(rows);
    arguments.rows = groups * rows;
    arguments.matrix = matrix.data;
    arguments.images = source.data;
    arguments.image_group_stride = product_of(source.shape + 1, source.shape + 4) / groups;
    arguments.image_height = source.shape[2];
    arguments.image_width = source.shape[3];
    arguments.output = output.data;
    return arguments;
  }

  i64 image_size() const { return std::max(x.shape[1] * pixels, y.shape[1] * windows); }

  // The part that the kernels can index, from image number `start` on.
  ConvolutionLayer part(i64 start) const {
    ConvolutionLayer result = *this;
    result.first_image = start;
    result.images = std::min(images - start, kMostElements / std::max<i64>(image_size(), 1));
    result.x.data = element_address(x, start * x.shape[1] * pixels);
    result.y.data = element_address(y, start * y.shape[1] * windows);
    return result;
  }

  OarlockTensor x, weight, y;
  i64 first_image = 0, images;
  i64 groups, channels, filters;  // The last two in one group.
  Slide down, across;
  i64 pixels, windows, taps;  // In one plane.
};

ConvolutionLayer forward_layer(const OarlockCall& call) {
  return {call, *call.inputs[0], *call.inputs[1], *call.outputs[0]};
}

ConvolutionLayer input_grad_layer(const OarlockCall& call) {
  return {call, *call.outputs[0], *call.inputs[1], *call.inputs[0]};
}

ConvolutionLayer weight_grad_layer(const OarlockCall& call) {
  return {call, *call.inputs[1], *call.outputs[0], *call.inputs[0]};
}

Cleared<ConvolutionArguments> forward_product(const ConvolutionLayer& layer) {
  auto arguments = layer.product(layer.weight, layer.x, layer.y, layer.filters);
  arguments.columns = layer.window_axis();
  arguments.terms = layer.filter_axis();
  arguments.matrix_row_stride = arguments.terms.count;
  arguments.matrix_group_stride = layer.filters * arguments.terms.count;
  arguments.output_row_stride = layer.windows;
  arguments.matrix_runs_along_terms = true;
  arguments.images_run_along_terms = layer.pixels == 1;
  return arguments;
}

void conv2d(const Job& job, const Convolver& convolver, const ConvolutionLayer& layer) {
  auto arguments = forward_product(layer);
  arguments.bias = job.optional_data(2);
  convolver.launch(job.gpu, arguments);
}

void fused_conv2d(const Job& job, const Convolver& convolver, const ConvolutionLayer& layer) {
  auto arguments = forward_product(layer);
  arguments.scale = job.optional_data(2);
  arguments.bias = job.optional_data(3);
  if (const OarlockTensor* residual = job.optional(4)) {
    arguments.residual =
        element_address(*residual, layer.first_image * layer.y.shape[1] * layer.windows);
  }
  arguments.has_relu = job.attribute("relu").integer != 0;
  convolver.launch(job.gpu, arguments);
}

void conv2d_weight_grad(const Job& job, const Convolver& convolver, const ConvolutionLayer& layer) {
  auto arguments = layer.product(layer.y, layer.x, layer.weight, layer.filters);
  arguments.columns = layer.filter_axis();
  arguments.terms = layer.window_axis();
  arguments.matrix_row_stride = layer.windows;
  arguments.matrix_group_stride = layer.filters * layer.windows;
  arguments.output_row_stride = arguments.columns.count;
  if (layer.first_image > 0) arguments.residual = arguments.output;
  arguments.matrix_runs_along_terms = arguments.images_run_along_terms = layer.windows > 1;
  convolver.launch(job.gpu, arguments);
}

// The pixels that lie whole strides after `start`, and the only taps that ever fall on them.
struct Phase {
  static i64 count(const Slide& slide) { return std::min(slide.stride, slide.length); }

  Phase(const Slide& slide, i64 start, i64 pixel_stride, i64 tap_stride) {
    const i64 common = std::gcd(slide.stride, slide.dilation);
    const i64 period = slide.stride / common;
    const auto window_start = [&](i64 tap) { return start + slide.before - tap * slide.dilation; };
    i64 tap = 0;
    while (tap < slide.size && window_start(tap) % slide.stride != 0) ++tap;
    pixels = {ceil_div(slide.length - start, slide.stride), slide.stride * pixel_stride,
              window_start(tap) / slide.stride, 1};
    taps = {ceil_div(slide.size - tap, period), period * tap_stride, 0, -slide.dilation / common};
    pixel_offset = start * pixel_stride;
    tap_offset = tap * tap_stride;
  }

  Positions pixels, taps;
  i64 pixel_offset, tap_offset;
};

// Each phase is a convolution without a stride, so no term is a zero between the windows.
void conv2d_input_grad(const Job& job, const Convolver& convolver, const ConvolutionLayer& layer) {
  auto arguments = layer.product(layer.weight, layer.y, layer.x, layer.channels);
  const i64 filter_size = layer.channels * layer.taps;
  arguments.matrix_row_stride = layer.taps;
  arguments.matrix_group_stride = layer.filters * filter_size;
  arguments.output_row_stride = layer.pixels;
  arguments.matrix_runs_along_terms = layer.taps > 1;
  arguments.images_run_along_terms = layer.windows == 1;
  for (i64 top = 0; top < Phase::count(layer.down); ++top) {
    const Phase down(layer.down, top, layer.across.length, layer.across.size);
    for (i64 left = 0; left < Phase::count(layer.across); ++left) {
      const Phase across(layer.across, left, 1, 1);
      arguments.columns =
          convolution_axis(layer.images, layer.x.shape[1] * layer.pixels,
                           layer.y.shape[1] * layer.windows, down.pixels, across.pixels);
      arguments.terms =
          convolution_axis(layer.filters, filter_size, layer.windows, down.taps, across.taps);
      const i64 first_tap = arguments.terms.count > 0 ? down.tap_offset + across.tap_offset : 0;
      arguments.matrix = element_address(layer.weight, first_tap);
      arguments.output = element_address(layer.x, down.pixel_offset + across.pixel_offset);
      convolver.launch(job.gpu, arguments);
    }
  }
}

template <ConvolutionLayer (*Read)(const OarlockCall&)>
const char* decline_vast_layers(const OarlockCall* call) {
  constexpr i64 kMostPhases = 4096;
  const ConvolutionLayer layer = Read(*call);
  const auto padded = [](const Slide& slide) { return slide.before + slide.length + slide.after; };
  if (std::max({padded(layer.down), padded(layer.across), layer.image_size(),
                size_of(layer.weight)}) > kMostElements) {
    return "the filters, or one image, would have 2**31 elements or more";
  }
  if (Read == input_grad_layer &&
      Phase::count(layer.down) * Phase::count(layer.across) > kMostPhases) {
    return "the strides are too long";
  }
  return nullptr;
}

template <ConvolutionLayer (*Read)(const OarlockCall&)>
void add_convolution_op(Table& table, const char* op,
                        void (*run)(const Job&, const Convolver&, const ConvolutionLayer&)) {
  const auto make = [run](const DType& dtype) {
    return [run, convolver = Convolver(dtype)](const Job& job) {
      const ConvolutionLayer whole = Read(job.call);
      i64 done = 0;
      do {
        const ConvolutionLayer part = whole.part(done);
        run(job, convolver, part);
        done += part.images;
      } while (done < whole.images);
    };
  };
  table.add(op, DType::kFloat, 0, make, decline_vast_layers<Read>);
}

}  // namespace

void add_convolution(Table& table) {
  add_convolution_op<forward_layer>(table, "conv2d", conv2d);
  add_convolution_op<forward_layer>(table, "fused_conv2d", fused_conv2d);
  add_convolution_op<input_grad_layer>(table, "conv2d_input_grad", conv2d_input_grad);
  add_convolution_op<weight_grad_layer>(table, "conv2d_weight_grad", conv2d_weight_grad);
}

}  // namespace oarlock_cuda
