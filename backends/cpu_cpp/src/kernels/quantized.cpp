// Products with integers and with few-bit weights, and going between those and floats.
#include <vector>

#include "kernels/families.h"
#include "kernels/half_precision.h"
#include "products/few_bits.h"
#include "products/integers.h"
#include "products/operands.h"
#include "products/words.h"

namespace oarlock_cpu {
namespace {

FewBits few_bits_of(const OarlockCall* call, const OarlockTensor& codes, int32_t scales) {
  const auto bits = int(attribute(call, "bits").integer);
  return {data_of<uint8_t>(&codes),
          call->inputs[scales],
          data_of<uint8_t>(call->inputs[scales + 1]),
          0,
          product(codes.shape, codes.shape + codes.ndim - 2),
          codes.shape[codes.ndim - 2],
          codes.shape[codes.ndim - 1] * 8 / bits,
          bits};
}

int32_t dequantize_groups(const OarlockCall* call) {
  const FewBits weight = few_bits_of(call, *call->inputs[0], 1);
  const int64_t width = weight.padded_width();
  auto* const output = data_of<float>(call->outputs[0]);
  parallel_for(call, weight.rows, grain_for(width), [&](int64_t begin, int64_t end, int) {
    weight.from(begin).dequantize(output + begin * width, end - begin);
  });
  return OARLOCK_OK;
}

int32_t quantized_linear(const OarlockCall* call) {
  const int32_t scales = call->num_inputs - 4;
  Product<float> whole;
  if (!set_result(call, whole, scales + 2) || !set_left(call, whole)) return OARLOCK_MEMORY_ERROR;
  std::vector<FewBitProduct> products;
  for (int64_t input = 1, column = 0; input < scales; ++input) {
    FewBits weight = few_bits_of(call, *call->inputs[input], scales);
    weight.first_group = column * weight.groups;
    if (weight.rows > 0)
      products.push_back({weight, whole.part(0, whole.rows, column, weight.rows)});
    column += weight.rows;
  }
  return multiply_few_bits(call, products.data(), int64_t(products.size()),
                           attribute(call, "rounds_x").integer != 0);
}

int32_t integer_linear(const OarlockCall* call) {
  return multiply_integers(call, plain_result<float>(call), nullptr);
}

int32_t fused_integer_linear(const OarlockCall* call) {
  Product<float> product;
  if (!set_result(call, product, 5)) return OARLOCK_MEMORY_ERROR;
  return multiply_integers(call, product, call->inputs[4]);
}

// NaN gives 0.
uint8_t nearest_code(float steps, float zero_point) {
  const float code = rounded(steps) + zero_point;
  const float positive = code > 0 ? code : 0;
  return uint8_t(int32_t(positive < 255 ? positive : 255));
}

int32_t dynamic_quantize(const OarlockCall* call) {
  constexpr int64_t kBlock = 4096;
  const float* const x = data_of<float>(call->inputs[0]);
  const int64_t size = size_of(*call->inputs[0]);
  const int64_t blocks = ceil_div(size, kBlock);
  auto* const lows = scratch<float>(call, 2 * blocks);
  if (lows == nullptr) return OARLOCK_MEMORY_ERROR;
  float* const highs = lows + blocks;
  const auto lowest = [](const float* values, int64_t count, float sign) {
    return fold_vectors<float>(
        0, count, 0, [=](auto at) { return at.read(values) * sign; },
        [](auto a, auto b) { return minimum(a, b); });
  };
  parallel_each(call, blocks, 2 * kBlock, [&](int64_t block, int /*worker*/) {
    const int64_t count = std::min(kBlock, size - block * kBlock);
    lows[block] = lowest(x + block * kBlock, count, 1);
    highs[block] = -lowest(x + block * kBlock, count, -1);
  });
  const float low = lowest(lows, blocks, 1);
  const float high = -lowest(highs, blocks, -1);
  const float scale = high == low ? 1 : (high - low) / 255;
  const uint8_t zero_point = nearest_code(-low / scale, 0);
  *data_of<float>(call->outputs[1]) = scale;
  *data_of<uint8_t>(call->outputs[2]) = zero_point;
  parallel_each(call, blocks, 2 * kBlock, [&](int64_t block, int /*worker*/) {
    apply_to_scalars(
        [scale, zero_point](float value) { return nearest_code(value / scale, zero_point); },
        data_of<uint8_t>(call->outputs[0]) + block * kBlock,
        std::min(kBlock, size - block * kBlock), x + block * kBlock);
  });
  return OARLOCK_OK;
}

}  // namespace

void add_quantized(KernelTable& table) {
  add_with_halves<dequantize_groups, 0, 0>(table, "dequantize_groups", 0);
  add_with_halves<quantized_linear, 1, 2>(table, "quantized_linear", 0);
  table.add("dynamic_quantize", kDTypeName<float>, 0, dynamic_quantize);
  table.add("fused_integer_linear", kDTypeName<float>, OARLOCK_KERNEL_STRIDED,
            fused_integer_linear);
  table.add("integer_linear", kDTypeName<int32_t>, OARLOCK_KERNEL_STRIDED, integer_linear);
}

}  // namespace oarlock_cpu
