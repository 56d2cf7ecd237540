// Rules for ops that work along axes. As in Paddle, a 0-D tensor may stand for one of shape (1,).
#include "dispatch/thin_gathers.h"
#include "dispatch/transfer.h"
#include "rules/rules.h"

namespace oarlock {
namespace {

size_t rank_or_one(const Array& array) { return std::max<size_t>(array.rank(), 1); }

// Gives kernels a vector and axis 0 where the user gave no axis or a 0-D tensor.
bool flatten_if_no_axis(Operand& operand, Attribute& axis) {
  if (!axis.is_none() && operand.array.rank() > 0) return false;
  reshape_or_copy(operand.array, {operand.array.size()});
  return true;
}

void use_first_axis(Attribute& axis) {
  axis.kind = OARLOCK_ATTRIBUTE_INT;
  axis.integer = 0;
}

Dims every_axis(size_t rank) {
  Dims axes;
  for (size_t axis = 0; axis < rank; ++axis) axes.push_back(int64_t(axis));
  return axes;
}

void set_reduced_shape(Call& call, const Dims& axes) {
  const Dims& shape = call.array(0).shape;
  const bool keepdims = call.flag("keepdims");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!contains(axes, axis)) {
      call.shape.push_back(shape[axis]);
    } else if (keepdims) {
      call.shape.push_back(1);
    }
  }
}

void require_elements(Call& call, const Dims& axes) {
  const Dims& shape = call.array(0).shape;
  for (const int64_t axis : axes) {
    if (shape[axis] == 0) {
      fail(ErrorKind::Value, call.operands[0].name(), " must have elements along axis ", axis,
           ", got shape ", shape);
    }
  }
}

// Kernels get the axes as an ascending tuple.
void infer_reduction(Call& call) {
  const Array& x = call.array(0);
  Attribute& axis = call.attribute("axis");
  normalize_axes(axis.integers, rank_or_one(x), "axis");
  std::sort(axis.integers.begin(), axis.integers.end());
  if (axis.is_none() || x.rank() == 0) axis.integers = every_axis(x.rank());
  axis.kind = OARLOCK_ATTRIBUTE_INTS;
  set_reduced_shape(call, axis.integers);
}

void infer_extreme(Call& call) {
  infer_reduction(call);
  require_elements(call, call.attribute("axis").integers);
}

void infer_position(Call& call) {
  const Array& x = call.array(0);
  Attribute& axis = call.attribute("axis");
  axis.integer = normalize_axis(axis.integer, rank_or_one(x), "axis");
  const Dims axes = axis.is_none() || x.rank() == 0 ? every_axis(x.rank()) : Dims{axis.integer};
  require_elements(call, axes);
  set_reduced_shape(call, axes);
}

void arrange_position(Call& call) {
  Attribute& axis = call.attribute("axis");
  if (!flatten_if_no_axis(call.operands[0], axis)) return;
  use_first_axis(axis);
  call.kernel_shape = call.flag("keepdims") ? Dims{1} : Dims{};
}

void infer_along_axis(Call& call) {
  Attribute& axis = call.attribute("axis");
  axis.integer = normalize_axis(axis.integer, rank_or_one(call.array(0)), "axis");
  call.shape = call.array(0).shape;
}

void arrange_along_axis(Call& call) {
  if (flatten_if_no_axis(call.operands[0], call.attribute("axis"))) call.kernel_shape = Dims{1};
}

void infer_take(Call& call) {
  const Array& x = call.array(0);
  const Dims& indices = call.array(1).shape;
  Attribute& axis = call.attribute("axis");
  axis.integer = normalize_axis(axis.integer, rank_or_one(x), "axis");
  if (axis.is_none() || x.rank() == 0) {
    call.shape = indices;
    return;
  }
  call.shape.append(x.shape.begin(), x.shape.begin() + axis.integer);
  call.shape.append(indices.begin(), indices.end());
  call.shape.append(x.shape.begin() + axis.integer + 1, x.shape.end());
}

void arrange_take(Call& call) {
  if (is_thin_gather(call)) return;
  Attribute& axis = call.attribute("axis");
  if (flatten_if_no_axis(call.operands[0], axis)) use_first_axis(axis);
}

// The operands are the tensor, a vector of indices, and one slice for each index.
void infer_scatter(Call& call) {
  call.shape = call.array(0).shape;
  Attribute& axis = call.attribute("axis");
  axis.integer = normalize_axis(axis.integer, call.shape.size(), "axis");
  const Dims& indices = call.array(1).shape;
  if (indices.size() != 1)
    fail(ErrorKind::Value, call.operands[1].name(), " must have one axis, got shape ", indices);
  Dims wanted = call.shape;
  wanted[axis.integer] = indices[0];
  if (!may_equal(call.array(2).shape, wanted)) {
    fail(ErrorKind::Value, call.operands[2].name(), " must have shape ", wanted, ", got ",
         call.array(2).shape);
  }
  // The result is empty, so no kernel would see the indices.
  if (call.shape[axis.integer] == 0 && indices[0] > 0)
    fail(ErrorKind::Index, "every index is out of range for an axis of length 0");
}

void infer_concat(Call& call) {
  Attribute& axis = call.attribute("axis");
  const Dims& first = call.array(0).shape;
  if (!axis.is_none() && first.empty()) {
    fail(ErrorKind::Value, "arrays must have at least one axis, got a 0-D tensor; stack adds one");
  }
  if (!axis.is_none()) axis.integer = normalize_axis(axis.integer, first.size(), "axis");
  call.shape = axis.is_none() ? Dims{0} : first;
  int64_t total = 0;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const Dims shape =
        axis.is_none() ? Dims{inferred_count(call.array(i).shape)} : call.array(i).shape;
    if (shape.size() == call.shape.size()) call.shape[axis.integer] = shape[axis.integer];
    if (!may_equal(shape, call.shape)) {
      fail(ErrorKind::Value, "arrays must have equal shapes except along axis ", axis.integer,
           ", got ", first, " first and ", shape, " at position ", i);
    }
    for (size_t j = 0; j < shape.size(); ++j) call.shape[j] = std::max(call.shape[j], shape[j]);
    if (total == kUnknown || is_unknown(shape[axis.integer])) {
      total = kUnknown;
    } else if (__builtin_add_overflow(total, shape[axis.integer], &total)) {
      fail(ErrorKind::Value, "the result is too large: a tensor must be under 2**63 bytes");
    }
  }
  call.shape[axis.integer] = total;
}

void arrange_concat(Call& call) {
  Attribute& axis = call.attribute("axis");
  if (!axis.is_none()) return;
  for (Operand& operand : call.operands) flatten_if_no_axis(operand, axis);
  use_first_axis(axis);
}

}  // namespace

RuleTable axis_rules() {
  return {{"reduction", {infer_reduction, nullptr, nullptr}},
          {"extreme", {infer_extreme, nullptr, nullptr}},
          {"position", {infer_position, arrange_position, nullptr}},
          {"along_axis", {infer_along_axis, arrange_along_axis, nullptr}},
          {"take", {infer_take, arrange_take, nullptr}},
          {"scatter", {infer_scatter, nullptr, nullptr}},
          {"concat", {infer_concat, arrange_concat, nullptr}}};
}

}  // namespace oarlock
