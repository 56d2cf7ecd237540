// matmul, linear, fused_linear and fused_linears.
#include <vector>

#include "kernels/families.h"
#include "kernels/half_precision.h"
#include "loops/conversion.h"
#include "products/floats.h"
#include "products/operands.h"
#include "support/packing.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kFewColumns = 12;

// The tensor's dtype is T, or else half precision where T is float.
template <class T>
void set_right(Product<T>& product, const OarlockTensor& b, bool is_transposed = false) {
  const auto oriented = [=](auto matrix) { return is_transposed ? matrix.transposed() : matrix; };
  if (is_half(b)) {
    product.half_b = {oriented(matrix_of<uint16_t>(b)), b.dtype.code == OARLOCK_TYPE_BFLOAT};
  } else {
    product.b = oriented(matrix_of<T>(b));
  }
}

// `b.T @ a.T`, into contiguous rows, where `a` is the call's first input.
template <class T>
Product<T> transposed(const OarlockCall* call, const Product<T>& product, T* output) {
  Product<T> flipped{product.b.transposed(), {},           nullptr,      output, product.rows,
                     product.columns,        product.rows, product.depth};
  set_right(flipped, *call->inputs[0], true);
  return flipped;
}

// For bool and integers. The compiler vectorises it where rows of `b` are contiguous.
template <class T, bool IsBool>
int32_t multiply_plainly(const OarlockCall* call, const Batch<T>& batch) {
  const int64_t rows = batch.first.rows;
  const int64_t work = batch.first.columns * (batch.first.depth + 1);
  parallel_each(call, batch.axes.size() * rows, work, [&](int64_t task, int /*worker*/) {
    const Product<T> row = batch[task / rows].part(task % rows, 1, 0, batch.first.columns);
    T* __restrict output = row.output;
    for (int64_t j = 0; j < row.columns; ++j) output[j] = row.bias != nullptr ? row.bias[j] : 0;
    for (int64_t k = 0; k < row.depth; ++k) {
      const T factor = *row.a.at(0, k);
      for (int64_t j = 0; j < row.columns; ++j) {
        if constexpr (IsBool) output[j] |= factor & *row.b.at(k, j);
        if constexpr (!IsBool) output[j] += factor * *row.b.at(k, j);
      }
    }
  });
  return OARLOCK_OK;
}

// For few columns and an `a` that is transposed or in half precision, which would spend their time
// copying `a`.
template <class T>
int32_t multiply_transposed(const OarlockCall* call, const Product<T>& product) {
  T* const flipped = scratch<T>(call, product.rows * product.columns);
  if (flipped == nullptr || !restore(call, 1)) return OARLOCK_MEMORY_ERROR;
  Product<T> other = transposed(call, product, flipped);
  const int32_t status = multiply_together(call, &other, 1, -1);
  copy_tile({product.output, product.pitch, 1}, {flipped, 1, product.rows}, product.rows,
            product.columns, sizeof(T));
  return status;
}

bool has_bias(const OarlockCall* call) {
  return call->num_inputs > 2 && call->inputs[2] != nullptr;
}

bool is_thin(const OarlockCall* call) {
  const OarlockTensor& output = *call->outputs[0];
  return output.ndim == 2 && output.shape[1] <= kFewColumns &&
         output.shape[0] >= 16 * kFewColumns && !has_bias(call);
}

// A single, unbatched product.
template <class T>
int32_t multiply_single(const OarlockCall* call, Product<T> product) {
  const bool is_awkward = is_half(*call->inputs[0]) || product.a.row_stride == 1;
  if (is_thin(call) && is_awkward && product.rows > 1 && !product.has_half_b())
    return multiply_transposed(call, product);
  return multiply_together(call, &product, 1, 1);
}

// Multiplies by the call's second input, and adds the third if it is given.
template <class T, bool IsBool>
int32_t multiply_batch(const OarlockCall* call, Batch<T>& batch) {
  Product<T>& product = batch.first;
  if (has_bias(call)) {
    product.bias = in_order<T>(call, *call->inputs[2]);
    if (product.bias == nullptr) return OARLOCK_MEMORY_ERROR;
  }
  if constexpr (kIsFloat<T>) {
    if (batch.axes.count() == 0) return multiply_single(call, product);
    return restore(call, 1) ? multiply_each(call, batch) : OARLOCK_MEMORY_ERROR;
  } else {
    return multiply_plainly<T, IsBool>(call, batch);
  }
}

template <class T, bool IsBool>
int32_t multiply(const OarlockCall* call) {
  const OarlockTensor& a = *call->inputs[0];
  const OarlockTensor& b = *call->inputs[1];
  const OarlockTensor& output = *call->outputs[0];
  const int last = output.ndim - 1;
  Batch<T> batch;
  Product<T>& product = batch.first;
  product = {matrix_of<T>(a),
             {},
             nullptr,
             data_of<T>(&output),
             output.shape[last],
             output.shape[last - 1],
             output.shape[last],
             a.shape[last]};
  set_right(product, b);

  // The memory of one column also holds the transposed product, which is one long row.
  const bool transposes = product.columns == 1 && product.a.row_stride == 1 && !has_bias(call) &&
                          !is_half(a) && !is_half(b);
  if (transposes) product = transposed(call, product, product.output);
  for (int axis = 0; axis < last - 1; ++axis) {
    batch.axes.add(output.shape[axis], {output.strides[axis], (transposes ? b : a).strides[axis],
                                        (transposes ? a : b).strides[axis]});
  }
  return multiply_batch<T, IsBool>(call, batch);
}

// The larger operand of a thin product is the left one, so that one is read as it lies.
int32_t multiply_halves(const OarlockCall* call) {
  return run_widened(call, plain_kernel(multiply<float, false>), is_thin(call) ? 0 : 1, 1);
}

// A contiguous copy of a matrix, in T. Its data is null if there is no memory.
template <class T>
Matrix<T> converted(const OarlockCall* call, const OarlockTensor& x) {
  const int64_t strides[] = {x.shape[1], 1};
  OarlockTensor copy = x;
  copy.dtype = kDType<T>;
  copy.strides = strides;
  copy.data = scratch<T>(call, size_of(x));
  if (copy.data != nullptr) run_map(call, conversion_map(x.dtype, copy.dtype), copy, {&x});
  return matrix_of<T>(copy);
}

// It serves fused_linear too, which has one weight.
template <class T>
int32_t fused_linears(const OarlockCall* call) {
  const int32_t count = call->num_inputs - 3;
  Product<T> whole;
  if (!set_result(call, whole, count + 1) || !set_left(call, whole)) return OARLOCK_MEMORY_ERROR;
  std::vector<Product<T>> products;
  products.reserve(count);
  for (int64_t input = 1, column = 0; input <= count; ++input) {
    const OarlockTensor& weight = *call->inputs[input];
    Product<T>& product = products.emplace_back(whole.part(0, whole.rows, column, weight.shape[1]));
    column += product.columns;
    if (is_same_dtype(weight.dtype, kDType<T>) || (std::is_same_v<T, float> && is_half(weight))) {
      set_right(product, weight);
    } else if (size_of(weight) > 0) {
      product.b = converted<T>(call, weight);
      if (product.b.data == nullptr) return OARLOCK_MEMORY_ERROR;
    }
  }
  return multiply_together(call, products.data(), count, 1);
}

template <class Tag>
constexpr KernelFunction kernel_for(Type<Tag> /*type*/) {
  // Wrapping multiplication is the same for signed and unsigned.
  if constexpr (std::is_integral_v<Tag>) return multiply<std::make_unsigned_t<Tag>, false>;
  if constexpr (!std::is_integral_v<Tag>) return multiply<Stored<Tag>, std::is_same_v<Tag, Bool>>;
}

}  // namespace

void add_matmul(KernelTable& table) {
  for (const char* op : {"matmul", "linear"}) {
    table.add_each<Ordered>(op, OARLOCK_KERNEL_STRIDED, [](auto type) { return kernel_for(type); });
    table.add_each<Halves>(op, OARLOCK_KERNEL_STRIDED,
                           [](auto /*type*/) { return multiply_halves; });
  }
  for (const char* op : {"fused_linear", "fused_linears"}) {
    add_with_halves<fused_linears<float>, 1, 2>(table, op, OARLOCK_KERNEL_STRIDED);
    table.add(op, kDTypeName<double>, OARLOCK_KERNEL_STRIDED, fused_linears<double>);
  }
}

}  // namespace oarlock_cpu
