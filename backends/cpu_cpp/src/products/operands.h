// Reading a Product from the call of an op that multiplies the rows of `x` and ends as
// `fused_linear` does. What returns false has run out of memory.
#pragma once

#include "kernels/activations.h"
#include "loops/axes.h"
#include "loops/gemm.h"

namespace oarlock_cpu {

// Returns a tensor's elements in row-major order, which are a copy if they lie otherwise. Null if
// there is no memory for that.
template <class T>
const T* in_order(const OarlockCall* call, const OarlockTensor& x) {
  if (is_contiguous(x) || size_of(x) == 0) return data_of<T>(&x);
  int64_t strides[OARLOCK_MAX_RANK];
  for (int axis = 0; axis < x.ndim; ++axis)
    strides[axis] = product(x.shape + axis + 1, x.shape + x.ndim);
  OarlockTensor copy = x;
  copy.strides = strides;
  copy.data = scratch<T>(call, size_of(x));
  if (copy.data != nullptr) copy_tensor(call, copy, x);
  return data_of<T>(&copy);
}

// A product with the call's lengths and output, and as yet no operands.
template <class T>
Product<T> plain_result(const OarlockCall* call) {
  const OarlockTensor& x = *call->inputs[0];
  const OarlockTensor& output = *call->outputs[0];
  const int last = output.ndim - 1;
  return {{},
          {},
          nullptr,
          data_of<T>(&output),
          output.shape[last],
          product(output.shape, output.shape + last),
          output.shape[last],
          x.shape[last]};
}

// The values of the attribute.
enum Activation : uint8_t { kNoActivation, kRelu, kGelu, kGeluTanh };

// Sets all but the two factors. The input after the bias is the residual.
template <class T>
bool set_result(const OarlockCall* call, Product<T>& product, int32_t bias) {
  product = plain_result<T>(call);
  const int64_t activation = attribute(call, "activation").integer;
  if (activation != kNoActivation) {
    product.activation =
        activation == kRelu ? relu_loop<T>() : gelu_loop<T>(activation == kGeluTanh);
  }
  const auto read = [&](const T*& target, const OarlockTensor* given) {
    return given == nullptr || (target = in_order<T>(call, *given)) != nullptr;
  };
  return read(product.bias, call->inputs[bias]) && read(product.residual, call->inputs[bias + 1]);
}

template <class T>
bool set_left(const OarlockCall* call, Product<T>& product) {
  const OarlockTensor& x = *call->inputs[0];
  const int last = x.ndim - 1;
  Axes<1> leading;
  for (int axis = 0; axis < last; ++axis) leading.add(x.shape[axis], {x.strides[axis]});
  product.a = {data_of<T>(&x), leading.count() == 1 ? leading[0].strides[0] : 1,
               x.shape[last] == 1 ? 1 : x.strides[last]};
  if (leading.count() <= 1 || product.depth == 0) return true;
  product.a = {in_order<T>(call, x), product.depth, 1};
  return product.a.data != nullptr;
}

}  // namespace oarlock_cpu
