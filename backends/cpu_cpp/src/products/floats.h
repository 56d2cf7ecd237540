// Sharing products of floats and doubles among threads.
#pragma once

#include "loops/axes.h"
#include "loops/gemm.h"

namespace oarlock_cpu {

// Products of one shape: `first`, and others at the offsets in `a`, `b` and the output of `axes`.
template <class T>
struct Batch {
  Product<T> operator[](int64_t index) const {
    const auto [output, a, b] = axes.offsets(index);
    Product<T> product = first;
    product.output += output;
    product.a.data += a;
    if (product.has_half_b()) product.half_b.bits.data += b;
    if (!product.has_half_b()) product.b.data += b;
    return product;
  }

  Product<T> first;
  Axes<3> axes;  // Strides in the output, `a` and `b`.
};

template <class T>
int32_t multiply_each(const OarlockCall* call, const Batch<T>& batch);

// Computes products that have one `a`, in one loop. Their `b` are the call's inputs from
// `first_input` on, which plans may keep packed, or else that is negative.
template <class T>
int32_t multiply_together(const OarlockCall* call, Product<T>* products, int32_t count,
                          int32_t first_input);

}  // namespace oarlock_cpu
