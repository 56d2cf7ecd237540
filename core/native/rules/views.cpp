// Rules for ops whose result shares its operand's storage, so that they need no kernel.
#include "dispatch/transfer.h"
#include "python/tensor_object.h"
#include "rules/rules.h"

namespace oarlock {
namespace {

void infer_reshape(Call& call) {
  const Array& x = call.array(0);
  const Dims& wanted = call.attribute("shape").integers;
  const bool is_empty = inferred_count(x.shape) == 0;
  call.shape = wanted;
  // Both shapes without the lengths that are kept, which may be unknown, or to be worked out.
  Dims from = x.shape;
  Dims to = wanted;
  int64_t* inferred = nullptr;
  for (size_t axis = 0; axis < wanted.size(); ++axis) {
    // Paddle's 0 keeps a length. It applies only where a literal zero could not fit.
    if (wanted[axis] == 0 && !is_empty && axis < x.rank()) {
      call.shape[axis] = std::exchange(from[axis], 1);
      to[axis] = 1;
    } else if (wanted[axis] == -1) {
      if (inferred != nullptr)
        fail(ErrorKind::Value, "shape may hold one -1 at most, got ", wanted);
      inferred = &call.shape[axis];
      to[axis] = 1;
    }
  }
  check_inferred_shape(to, itemsize(x.dtype));
  const int64_t size = inferred_count(from);
  const int64_t known = inferred_count(to);
  const bool is_certain = size != kUnknown && known != kUnknown;
  if (is_certain && (inferred != nullptr ? known == 0 || size % known != 0 : known != size)) {
    fail(ErrorKind::Value, "shape must hold the elements of x, whose shape is ", x.shape, ", got ",
         wanted);
  }
  if (inferred != nullptr) *inferred = is_certain ? size / known : kUnknown;
}

// Serves every rule that only changes the shape.
py::object reshaped(Call& call) {
  Array& x = call.array(0);
  const Attribute* copy = call.find_attribute("copy");
  if (copy == nullptr || copy->is_none()) {
    reshape_or_copy(x, call.shape);
    return make_tensor(std::move(x));
  }
  if (copy->integer != 0) x = copy_of(x);
  if (!x.try_reshape(call.shape)) {
    fail(ErrorKind::Value, "copy=False needs strides that allow shape ", call.shape, ", got shape ",
         x.shape, " with strides ", x.strides);
  }
  return make_tensor(std::move(x));
}

void infer_expand_dims(Call& call) {
  const Dims& shape = call.array(0).shape;
  Dims& axes = call.attribute("axis").integers;
  const size_t rank = shape.size() + axes.size();
  check_shape(Dims(rank, 1), 1);
  normalize_axes(axes, rank, "axis");
  const int64_t* next = shape.begin();
  for (size_t axis = 0; axis < rank; ++axis)
    call.shape.push_back(contains(axes, axis) ? 1 : *next++);
}

void infer_squeeze(Call& call) {
  const Dims& shape = call.array(0).shape;
  Attribute& axes = call.attribute("axis");
  normalize_axes(axes.integers, shape.size(), "axis");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axes.is_none() && is_unknown(shape[axis])) {
      fail(ErrorKind::Value, "axis must be given while a length is unknown, got shape ", shape);
    }
    if (axes.is_none() ? shape[axis] != 1 : !contains(axes.integers, axis)) {
      call.shape.push_back(shape[axis]);
    } else if (!may_equal(shape[axis], 1)) {
      fail(ErrorKind::Value, "axis ", axis, " must have length 1, got shape ", shape);
    }
  }
}

Dims permuted(const Dims& dims, const Dims& axes) {
  Dims result;
  for (const int64_t axis : axes) result.push_back(dims[axis]);
  return result;
}

// The permutation is the first attribute. With `other`, the two name a pair of axes to swap.
void infer_permutation(Call& call) {
  const Array& x = call.array(0);
  const char* name = call.attributes[0].parameter->name.c_str();
  Dims& axes = call.attributes[0].integers;
  const Attribute* other = call.find_attribute("other");
  if (other != nullptr && !other->is_none()) {
    if (axes.size() != 1)
      fail(ErrorKind::Type, name, " must be one axis when swapping, got ", axes);
    const int64_t first = normalize_axis(axes[0], x.rank(), name);
    axes.clear();
    for (size_t axis = 0; axis < x.rank(); ++axis) axes.push_back(int64_t(axis));
    std::swap(axes[first], axes[normalize_axis(other->integer, x.rank(), "other")]);
  }
  if (axes.size() != x.rank()) {
    fail(ErrorKind::Value, name, " must list all ", x.rank(), " axes of x, got ", axes);
  }
  normalize_axes(axes, x.rank(), name);
  call.shape = permuted(x.shape, axes);
}

py::object permutation(Call& call) {
  Array& x = call.array(0);
  x.shape = call.shape;
  x.strides = permuted(x.strides, call.attributes[0].integers);
  return make_tensor(std::move(x));
}

void infer_matrix_transpose(Call& call) {
  Array& x = call.array(0);
  if (x.rank() < 2) fail(ErrorKind::Value, "x must have at least two axes, got shape ", x.shape);
  x.swap_axes(x.rank() - 2, x.rank() - 1);
  call.shape = x.shape;
}

py::object as_inferred(Call& call) { return make_tensor(std::move(call.array(0))); }

void infer_broadcast_to(Call& call) {
  call.shape = call.attribute("shape").integers;
  if (!broadcasts_to(call.array(0).shape, call.shape)) {
    fail(ErrorKind::Value, "x must broadcast to shape ", call.shape, ", got ", call.array(0).shape);
  }
}

py::object broadcast_view(Call& call) {
  Array& x = call.array(0);
  x.broadcast(call.shape);
  x.read_only = x.read_only || x.repeats_elements();
  return make_tensor(std::move(x));
}

void infer_flip(Call& call) {
  call.shape = call.array(0).shape;
  normalize_axes(call.attribute("axis").integers, call.shape.size(), "axis");
}

py::object flipped(Call& call) {
  Array& x = call.array(0);
  const Attribute& axes = call.attribute("axis");
  for (size_t axis = 0; axis < x.rank() && x.size() > 0; ++axis) {
    if (!axes.is_none() && !contains(axes.integers, axis)) continue;
    x.data += (x.shape[axis] - 1) * x.strides[axis] * itemsize(x.dtype);
    x.strides[axis] = -x.strides[axis];
  }
  return make_tensor(std::move(x));
}

void infer_same_shape(Call& call) { call.shape = call.array(0).shape; }

template <int Part>
py::object complex_part(Call& call) {
  Array& x = call.array(0);
  if (x.dtype != call.result_dtype) {
    x.dtype = call.result_dtype;
    for (int64_t& stride : x.strides) stride *= 2;
    if (x.size() > 0) x.data += Part * itemsize(x.dtype);
  }
  return make_tensor(std::move(x));
}

}  // namespace

RuleTable view_rules() {
  return {{"reshape", {infer_reshape, nullptr, reshaped}},
          {"expand_dims", {infer_expand_dims, nullptr, reshaped}},
          {"squeeze", {infer_squeeze, nullptr, reshaped}},
          {"permutation", {infer_permutation, nullptr, permutation}},
          {"matrix_transpose", {infer_matrix_transpose, nullptr, as_inferred}},
          {"broadcast_to", {infer_broadcast_to, nullptr, broadcast_view}},
          {"real_part", {infer_same_shape, nullptr, complex_part<0>}},
          {"imaginary_part", {infer_same_shape, nullptr, complex_part<1>}},
          {"flip", {infer_flip, nullptr, flipped}}};
}

}  // namespace oarlock
