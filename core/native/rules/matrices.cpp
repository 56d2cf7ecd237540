// Rules for matrix products.
#include "dispatch/transfer.h"
#include "rules/rules.h"

namespace oarlock {
namespace {

Dims all_but_last(const Dims& shape, size_t count) {
  return {shape.begin(), shape.end() - std::min(count, shape.size())};
}

void require_axes(const Operand& operand) {
  if (operand.array.rank() == 0) {
    fail(ErrorKind::Value, operand.name(), " must have at least one axis, got a 0-D tensor");
  }
}

void transpose_if(bool wanted, Array& array) {
  if (wanted && array.rank() >= 2) array.swap_axes(array.rank() - 2, array.rank() - 1);
}

void infer_matmul(Call& call) {
  for (const Operand& operand : call.operands) require_axes(operand);
  transpose_if(call.flag("transpose_x"), call.array(0));
  transpose_if(call.flag("transpose_y"), call.array(1));
  const Dims& x = call.array(0).shape;
  const Dims& y = call.array(1).shape;
  const int64_t y_rows = y.size() == 1 ? y[0] : y[y.size() - 2];
  if (!may_equal(x.back(), y_rows)) {
    fail(ErrorKind::Value, "x must have as many columns as y has rows, got ", x.back(), " and ",
         y_rows, " from shapes ", x, " and ", y);
  }
  call.shape = all_but_last(x, 2);
  if (!broadcast_with(call.shape, all_but_last(y, 2))) {
    fail(ErrorKind::Value, "the batch axes of x and y must broadcast together, got shapes ", x,
         " and ", y);
  }
  if (x.size() >= 2) call.shape.push_back(x[x.size() - 2]);
  if (y.size() >= 2) call.shape.push_back(y.back());
}

Dims as_matrix(const Dims& shape) { return {element_count(all_but_last(shape, 1)), shape.back()}; }

Dims with_matrix(Dims batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

// Kernels get two stacks of matrices with the same batch axes.
void arrange_matmul(Call& call) {
  Array& x = call.array(0);
  Array& y = call.array(1);
  if (x.rank() == 2 && y.rank() == 2) return;
  if (x.rank() == 1) x.insert_axis(0);
  if (y.rank() == 1) y.insert_axis(1);
  // One tall product is quicker than a batch that repeats the same right operand.
  if (y.rank() == 2) x.try_reshape(as_matrix(x.shape));
  Dims batch = all_but_last(x.shape, 2);
  broadcast_with(batch, all_but_last(y.shape, 2));
  const int64_t rows = x.shape[x.rank() - 2];
  const int64_t depth = x.shape.back();
  const int64_t columns = y.shape.back();
  for (const Dims& shape : {with_matrix(batch, rows, depth), with_matrix(batch, depth, columns)}) {
    check_shape(shape, itemsize(call.dtype));
  }
  x.broadcast(with_matrix(batch, rows, depth));
  y.broadcast(with_matrix(batch, depth, columns));
  call.kernel_shape = with_matrix(batch, rows, columns);
}

void infer_linear(Call& call) {
  require_axes(call.operands[0]);
  const Dims& x = call.array(0).shape;
  const Dims& weight = call.array(1).shape;
  if (weight.size() != 2 || !may_equal(weight[0], x.back())) {
    fail(ErrorKind::Value, "weight must have shape (", x.back(), ", out_features) for x of shape ",
         x, ", got ", weight);
  }
  if (!broadcasts_to(call.array(2).shape, {weight[1]})) {
    fail(ErrorKind::Value, "bias must have shape (", weight[1], ",) or be 0-D, got ",
         call.array(2).shape);
  }
  call.shape = x;
  call.shape.back() = weight[1];
}

// Kernels get two matrices and a bias that is a full row.
void arrange_linear(Call& call) {
  reshape_or_copy(call.array(0), as_matrix(call.array(0).shape));
  if (call.operands[2].is_given()) call.array(2).broadcast({call.shape.back()});
  call.kernel_shape = as_matrix(call.shape);
}

}  // namespace

RuleTable matrix_rules() {
  return {{"matmul", {infer_matmul, arrange_matmul, nullptr}},
          {"linear", {infer_linear, arrange_linear, nullptr}}};
}

}  // namespace oarlock
