// matmul and linear on complex numbers, as one real product. With `x = a + ib`, `x @ y` is
// `a @ y + i * (b @ y)`, and for a real matrix on its left `y` is just twice as many real columns.
#include "kernels/families.h"
#include "loops/elementwise.h"
#include "support/inner_call.h"

namespace oarlock_cpu {
namespace {

// A stack of matrices that owns its shape and strides.
class Stack {
 public:
  explicit Stack(const OarlockTensor& x) : tensor_(x), row_(x.ndim - 2), column_(x.ndim - 1) {
    std::copy_n(x.shape, x.ndim, shape_);
    std::copy_n(x.strides, x.ndim, strides_);
  }

  const OarlockTensor& tensor() {
    tensor_.shape = shape_;
    tensor_.strides = strides_;
    return tensor_;
  }

  // Moves to fresh memory, with `copies` rows for each that it had. A repeated matrix stays so.
  bool allocate(const OarlockCall* call, int copies) {
    shape_[row_] *= copies;
    int64_t size = 1;
    for (int axis = column_; axis >= 0; --axis) {
      if (axis < row_ && strides_[axis] == 0) continue;
      strides_[axis] = size;
      size *= std::max<int64_t>(shape_[axis], 1);
    }
    tensor_.data = scratch<char>(call, size * itemsize_of(tensor_));
    return tensor_.data != nullptr;
  }

  void copy_from(const OarlockCall* call, Stack source) const {
    Stack target = *this;
    for (int axis = 0; axis < row_; ++axis) {
      if (strides_[axis] == 0) target.shape_[axis] = source.shape_[axis] = 1;
    }
    copy_tensor(call, target.tensor(), source.tensor());
  }

  Stack every_other_row(int first) const {
    Stack result = *this;
    result.advance(first * strides_[row_]);
    result.shape_[row_] /= 2;
    result.strides_[row_] *= 2;
    return result;
  }

  // The real parts for 0, and the imaginary ones for 1.
  Stack part(int index) const {
    Stack result = *this;
    result.tensor_.dtype = {OARLOCK_TYPE_FLOAT, uint8_t(tensor_.dtype.bits / 2), 1};
    for (int axis = 0; axis <= column_; ++axis) result.strides_[axis] *= 2;
    result.advance(index);
    return result;
  }

  bool has_contiguous_rows() const { return strides_[column_] == 1 || shape_[column_] == 1; }

  // Both parts of each element, side by side. Requires contiguous rows.
  Stack as_real() const {
    Stack result = part(0);
    result.shape_[column_] *= 2;
    result.strides_[column_] = 1;
    return result;
  }

  Stack repeating(const OarlockTensor& row) const {
    Stack result = *this;
    result.tensor_.data = row.data;
    std::fill_n(result.strides_, column_, 0);
    result.strides_[column_] = row.strides[0];
    return result;
  }

 private:
  void advance(int64_t count) {
    tensor_.data = data_of<char>(&tensor_) + count * itemsize_of(tensor_);
  }

  OarlockTensor tensor_;
  int row_;
  int column_;
  int64_t shape_[OARLOCK_MAX_RANK] = {};
  int64_t strides_[OARLOCK_MAX_RANK] = {};
};

constexpr auto kJoin = [](auto a, auto b) { return a + decltype(a)(-b.imag(), b.real()); };
constexpr auto kJoinWithBias = [](auto a, auto b, auto bias) { return kJoin(a, b) + bias; };

// The user data is the real `matmul` kernel.
int32_t multiply_reals(const OarlockCall* call, Stack left, Stack right, Stack target) {
  const OarlockTensor* const inputs[] = {&left.tensor(), &right.tensor()};
  const OarlockTensor* const outputs[] = {&target.tensor()};
  return run_inner(call, *static_cast<const OarlockKernel*>(call->user_data), inputs, 2, outputs);
}

// Copies the smaller `y` instead of `x`, whose parts then meet a row of `y` and one of `i * y`.
template <class Z>
int32_t multiply_tall_matrix(const OarlockCall* call) {
  const OarlockTensor& y = *call->inputs[1];
  Stack right(y);
  if (!right.allocate(call, 2)) return OARLOCK_MEMORY_ERROR;
  Z* target = data_of<Z>(&right.tensor());
  const int64_t columns = y.shape[1];
  for (int64_t row = 0; row < y.shape[0]; ++row, target += 2 * columns) {
    for (int64_t i = 0; i < columns; ++i) {
      target[i] = data_of<Z>(&y)[row * y.strides[0] + i * y.strides[1]];
      target[columns + i] = Z(-target[i].imag(), target[i].real());
    }
  }
  return multiply_reals(call, Stack(*call->inputs[0]).as_real(), right.as_real(),
                        Stack(*call->outputs[0]).as_real());
}

template <class Z>
int32_t multiply(const OarlockCall* call) {
  const OarlockTensor& output = *call->outputs[0];
  const Stack x(*call->inputs[0]);
  const bool has_bias = call->num_inputs > 2 && call->inputs[2] != nullptr;
  const bool is_tall = output.ndim == 2 && output.shape[0] / 4 >= output.shape[1];
  if (is_tall && x.has_contiguous_rows() && !has_bias) return multiply_tall_matrix<Z>(call);

  Stack left = x.part(0);
  if (!left.allocate(call, 2)) return OARLOCK_MEMORY_ERROR;
  for (const int index : {0, 1}) left.every_other_row(index).copy_from(call, x.part(index));

  Stack y(*call->inputs[1]);
  if (!y.has_contiguous_rows()) {
    if (!y.allocate(call, 1)) return OARLOCK_MEMORY_ERROR;
    y.copy_from(call, Stack(*call->inputs[1]));
  }

  Stack products(output);
  if (!products.allocate(call, 2)) return OARLOCK_MEMORY_ERROR;
  const int32_t status = multiply_reals(call, left, y.as_real(), products.as_real());
  if (status != OARLOCK_OK) return status;

  Stack a = products.every_other_row(0);
  Stack b = products.every_other_row(1);
  if (has_bias) {
    Stack bias = a.repeating(*call->inputs[2]);
    run_map(call, kScalarMap<kJoinWithBias, Z>, output, {&a.tensor(), &b.tensor(), &bias.tensor()});
  } else {
    run_map(call, kScalarMap<kJoin, Z>, output, {&a.tensor(), &b.tensor()});
  }
  return OARLOCK_OK;
}

}  // namespace

void add_complex_matmul(KernelTable& table) {
  Complexes::for_each([&](auto type) {
    using Z = ElementOf<decltype(type)>;
    static const OarlockKernel real = *table.find("matmul", kDTypeName<typename Z::value_type>);
    for (const char* op : {"matmul", "linear"}) {
      table.add(op, kDTypeName<Z>, OARLOCK_KERNEL_STRIDED, multiply<Z>, &real);
    }
  });
}

}  // namespace oarlock_cpu
