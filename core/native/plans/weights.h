// What a plan remembers of operands that seldom change, and how it learns that they have.
#pragma once

#include <memory>
#include <vector>

#include "python/interpreter.h"
#include "runtime/array.h"
#include "runtime/kept.h"

namespace oarlock {

// Says that only plans will read a tensor, so that it need not be kept beside its packed form.
void seal(py::handle tensor);

// An array but for its address and elements.
class Layout {
 public:
  explicit Layout(const Array& array)
      : device_(&array.storage.device()),
        dtype_(array.dtype),
        shape_(array.shape),
        strides_(array.strides) {}

  bool describes(const Array& array) const {
    return array.dtype == dtype_ && array.shape == shape_ && array.strides == strides_ &&
           &array.storage.device() == device_;
  }

 private:
  const Device* device_;
  DType dtype_;
  Dims shape_;
  Dims strides_;
};

// Recognises an array's elements without reading them or keeping them alive.
class Stamp {
 public:
  explicit Stamp(const Array& array);

  bool has_layout_of(const Array& array) const { return layout_.describes(array); }
  bool has_place_of(const Array& array) const {
    return array.data == data_ && has_layout_of(array);
  }
  // Never true of memory that another library can write to, or could when this was made.
  bool has_elements_of(const Array& array) const;

 private:
  Layout layout_;
  const char* data_;
  int64_t version_;
  uint32_t times_lent_;
};

// What kernels keep for one array. Every plan that reads the array shares it.
class Weight {
 public:
  static std::shared_ptr<Weight> of(const Array& array);

  explicit Weight(const Array& array) : stamp_(array), address_(array.data) {}
  Weight(const Weight&) = delete;
  Weight& operator=(const Weight&) = delete;
  ~Weight();

  bool is_for(const Array& array) const { return stamp_.has_place_of(array); }
  // Starts afresh if the elements have changed. Null if their changes cannot be seen.
  std::shared_ptr<Kept> kept(const Array& array);

 private:
  Stamp stamp_;
  const char* address_;
  std::shared_ptr<Kept> kept_;
};

using Objects = SmallVector<py::handle, 4>;

// The Python numbers that an instruction was given, or slices and tuples of them.
class Numbers {
 public:
  Numbers() = default;
  explicit Numbers(const Objects& numbers) {
    for (const py::handle number : numbers) held_.push_back(borrow(number.ptr()));
  }

  bool are(const Objects& numbers) const;

 private:
  std::vector<py::object> held_;
};

// The result of a folded instruction, which holds for as long as its arguments are unchanged.
// A list of results is held weakly: the memos of the instructions that made them own those.
class Memo {
 public:
  Memo(int64_t most_bytes, bool follows_lengths)
      : most_bytes_(most_bytes), follows_lengths_(follows_lengths) {}

  // If so, a plan may keep an `empty_copy` for each set of lengths.
  bool follows_lengths() const { return follows_lengths_; }
  std::unique_ptr<Memo> empty_copy() const { return std::make_unique<Memo>(most_bytes_, true); }
  // What its result takes. A view takes nothing.
  int64_t bytes() const { return result_ ? bytes_ : 0; }

  // Null unless they are what the result came from.
  py::object recall(const Objects& operands, const Objects& numbers) const;

  template <class Compute>
  py::object renew(const Objects& operands, const Objects& numbers, Compute compute) {
    result_ = py::object();
    std::vector<Stamp> stamps = stamps_of(operands);  // First, as another thread may write.
    py::object result = compute();
    remember(operands, numbers, std::move(stamps), result);
    return result;
  }

 private:
  static std::vector<Stamp> stamps_of(const Objects& operands);
  void remember(const Objects& operands, const Objects& numbers, std::vector<Stamp> stamps,
                const py::object& result);

  int64_t most_bytes_;  // A larger result is not kept.
  bool follows_lengths_;
  int64_t bytes_ = 0;
  std::vector<Stamp> stamps_;
  Numbers numbers_;
  py::object result_;
};

}  // namespace oarlock
