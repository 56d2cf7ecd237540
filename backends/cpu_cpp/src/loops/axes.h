// The axes of a loop nest over several tensors at once.
#pragma once

#include <oarlock.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

namespace oarlock_cpu {

template <int Tensors>
class Axes {
 public:
  using Offsets = std::array<int64_t, Tensors>;
  struct Axis {
    int64_t length;
    Offsets strides;
  };

  Axes() {}  // NOLINT(modernize-use-equals-default): `= default` lets `{}` zero the array.

  int count() const { return count_; }
  const Axis& operator[](int index) const { return axes_[index]; }

  int64_t size() const {
    int64_t total = 1;
    for (int i = 0; i < count_; ++i) total *= axes_[i].length;
    return total;
  }

  // Axes of length 1 are dropped.
  void add(int64_t length, const Offsets& strides) {
    if (length != 1) axes_[count_++] = {length, strides};
  }

  // Sorts the axes by the first tensor's strides, then coalesces those that are contiguous in all.
  void simplify() {
    const auto spacing = [](const Axis& axis) { return uint64_t(std::abs(axis.strides[0])) - 1; };
    for (int i = 1; i < count_; ++i) {  // A stride of 0 wraps around, and so goes outermost.
      for (int j = i; j > 0 && spacing(axes_[j - 1]) < spacing(axes_[j]); --j) {
        std::swap(axes_[j - 1], axes_[j]);
      }
    }
    int merged = 0;
    for (int i = 0; i < count_; ++i) {
      Axis axis = axes_[i];
      if (merged > 0 && runs_on(axes_[merged - 1], axis)) axis.length *= axes_[--merged].length;
      axes_[merged++] = axis;
    }
    count_ = merged;
  }

  Axis take(int index) {
    const Axis axis = axes_[index];
    std::copy(axes_.begin() + index + 1, axes_.begin() + count_--, axes_.begin() + index);
    return axis;
  }

  // An axis of length 1 if there is none.
  Axis take_innermost() { return count_ > 0 ? take(count_ - 1) : Axis{1, {}}; }

  // Where each tensor has the element with this row-major index.
  Offsets offsets(int64_t index) const {
    Offsets result{};
    for (int i = count_ - 1; i >= 0; --i) {
      const int64_t position = i > 0 ? index % axes_[i].length : index;
      if (i > 0) index /= axes_[i].length;
      for (int tensor = 0; tensor < Tensors; ++tensor) {
        result[tensor] += position * axes_[i].strides[tensor];
      }
    }
    return result;
  }

 private:
  static bool runs_on(const Axis& outer, const Axis& inner) {
    for (int tensor = 0; tensor < Tensors; ++tensor) {
      if (outer.strides[tensor] != inner.strides[tensor] * inner.length) return false;
    }
    return true;
  }

  std::array<Axis, OARLOCK_MAX_RANK> axes_;
  int count_ = 0;
};

}  // namespace oarlock_cpu
