#include "runtime/dims.h"

#include <oarlock.h>

#include "runtime/error.h"

namespace oarlock {

std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '(';
  for (size_t i = 0; i < dims.size(); ++i)
    out << (i > 0 ? ", " : "") << (is_unknown(dims[i]) ? -1 : dims[i]);
  return out << (dims.size() == 1 ? ",)" : ")");
}

void check_shape(const Dims& shape, int64_t itemsize) {
  if (shape.size() > OARLOCK_MAX_RANK) {
    fail(ErrorKind::Value, "a shape may have at most ", OARLOCK_MAX_RANK, " axes, got ",
         shape.size());
  }
  int64_t bytes = itemsize;
  for (const int64_t length : shape) {
    if (length < 0) fail(ErrorKind::Value, "shape must have no negative length, got ", shape);
    // Zero lengths are left out, so that the strides of an empty tensor cannot overflow either.
    if (length > 0 && __builtin_mul_overflow(bytes, length, &bytes)) {
      fail(ErrorKind::Value, "shape ", shape, " is too large: a tensor must be under 2**63 bytes");
    }
  }
}

int64_t inferred_count(const Dims& shape) {
  if (std::count(shape.begin(), shape.end(), 0) > 0) return 0;
  return has_unknown(shape) ? kUnknown : element_count(shape);
}

void check_inferred_shape(Dims shape, int64_t itemsize) {
  std::replace_if(shape.begin(), shape.end(), is_unknown, int64_t{1});
  check_shape(shape, itemsize);
}

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

bool broadcast_with(Dims& shape, const Dims& other) {
  while (shape.size() < other.size()) shape.insert(0, 1);
  int64_t* length = shape.end() - other.size();
  for (const int64_t other_length : other) {
    if (*length == 1) *length = other_length;
    if (other_length != 1 && other_length != *length) {
      if (!may_equal(other_length, *length)) return false;
      // Of two open lengths, either may turn out to be 1.
      if (is_unknown(*length)) *length = is_unknown(other_length) ? kUnknown : other_length;
    }
    ++length;
  }
  return true;
}

bool broadcasts_to(const Dims& shape, const Dims& target) {
  Dims joint = target;
  return broadcast_with(joint, shape) && may_equal(joint, target);
}

int64_t normalize_axis(int64_t axis, size_t rank, const char* name) {
  const auto count = int64_t(rank);
  if (axis < -count || axis >= count) {
    if (rank == 0)
      fail(ErrorKind::Axis, name, " ", axis, " is out of range: a 0-D tensor has none");
    fail(ErrorKind::Axis, name, " must be from ", -count, " to ", count - 1, " for ", rank,
         " dimensions, got ", axis);
  }
  return axis < 0 ? axis + count : axis;
}

void normalize_axes(Dims& axes, size_t rank, const char* name) {
  for (int64_t& axis : axes) {
    axis = normalize_axis(axis, rank, name);
    if (std::find(axes.begin(), &axis, axis) != &axis) {
      fail(ErrorKind::Value, name, " must name each axis once, got axis ", axis, " twice");
    }
  }
}

}  // namespace oarlock
