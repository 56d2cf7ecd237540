// Describing strided tensors to kernels, as kernels/operands.cuh reads them.
#pragma once

#include "block_arguments.h"
#include "launch/tensors.h"

namespace oarlock_cuda {

inline Floats floats_of(const OarlockTensor& x) {
  if (x.dtype.code == OARLOCK_TYPE_BFLOAT) return {x.data, FloatType::kBFloat16, 2};
  if (x.dtype.bits == 16) return {x.data, FloatType::kFloat16, 2};
  return {x.data, x.dtype.bits == 32 ? FloatType::kFloat32 : FloatType::kFloat64, itemsize_of(x)};
}

// These count an axis from the end, as broadcasting does.
inline bool is_broadcast(const OarlockTensor* x, int axis) {
  return x == nullptr || x->ndim + axis < 0 || x->shape[x->ndim + axis] == 1;
}

inline i64 stride_from_end(const OarlockTensor* x, int axis) {
  return is_broadcast(x, axis) ? 0 : x->strides[x->ndim + axis];
}

inline i64 length_from_end(const OarlockTensor& x, int axis) { return x.shape[x.ndim + axis]; }

// Axes from the innermost on, merged where all the tensors allow it.
template <int Count>
class AxisList {
 public:
  void add(i64 length, const Offsets<Count>& strides) {
    if (length == 1) return;
    size_ *= length;
    bool continues = rank_ > 0;
    for (int i = 0; continues && i < Count; ++i)
      continues = strides.of[i] == strides_[rank_ - 1].of[i] * lengths_[rank_ - 1];
    if (continues) {
      lengths_[rank_ - 1] *= length;
    } else {
      lengths_[rank_] = length;
      strides_[rank_++] = strides;
    }
  }

  int rank() const { return rank_; }
  i64 size() const { return size_; }
  i64 innermost_stride(int tensor) const { return rank_ > 0 ? strides_[0].of[tensor] : 0; }

  // Fills `axes` with as many as a kernel takes, and calls `launch(positions)` for each position
  // along the others. Requires that none is empty.
  template <class Launch>
  void for_each_launch(Axes<Count>& axes, Launch launch) const {
    const i64 positions = describe(axes);
    for (i64 number = 0; number < size_ / positions; ++number) {
      axes.start = {};
      i64 rest = number;
      for (int axis = kMostAxes; axis < rank_; rest /= lengths_[axis++]) {
        for (int i = 0; i < Count; ++i)
          axes.start.of[i] += rest % lengths_[axis] * strides_[axis].of[i];
      }
      launch(positions);
    }
  }

  // Fills `axes` with as many as a kernel takes, and returns how many positions they have.
  i64 describe(Axes<Count>& axes) const {
    i64 positions = 1;
    axes.rank = std::min(rank_, kMostAxes);
    for (int axis = 0; axis < axes.rank; ++axis) {
      axes.lengths[axis] = divisor_for(lengths_[axis]);
      axes.strides[axis] = strides_[axis];
      positions *= lengths_[axis];
    }
    return positions;
  }

 private:
  i64 lengths_[OARLOCK_MAX_RANK];
  Offsets<Count> strides_[OARLOCK_MAX_RANK];
  int rank_ = 0;
  i64 size_ = 1;
};

}  // namespace oarlock_cuda
