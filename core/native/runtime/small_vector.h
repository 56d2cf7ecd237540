#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace oarlock {

// A vector whose first `Inline` items need no allocation, which keeps small ops off the heap.
template <class T, size_t Inline>
class SmallVector {
 public:
  SmallVector() {}  // NOLINT(modernize-use-equals-default): `= default` lets `{}` zero the buffer.
  SmallVector(size_t count, const T& value) {
    reserve(count);
    for (; size_ < count; ++size_) new (items_ + size_) T(value);
  }
  SmallVector(const T* first, const T* last) { append(first, last); }
  SmallVector(std::initializer_list<T> items) { append(items.begin(), items.end()); }
  SmallVector(const SmallVector& other) {
    if (!copy_plainly(other)) append(other.begin(), other.end());
  }
  SmallVector(SmallVector&& other) noexcept {
    if (!copy_plainly(other)) take(other);
  }
  [[gnu::always_inline]] ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other && !copy_plainly(other)) {
      clear();
      append(other.begin(), other.end());
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other && !copy_plainly(other)) {
      release();
      items_ = inline_items();
      capacity_ = Inline;
      take(other);
    }
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return items_; }
  const T* data() const { return items_; }
  T* begin() { return items_; }
  const T* begin() const { return items_; }
  T* end() { return items_ + size_; }
  const T* end() const { return items_ + size_; }
  T& operator[](size_t index) { return items_[index]; }
  const T& operator[](size_t index) const { return items_[index]; }
  T& back() { return items_[size_ - 1]; }
  const T& back() const { return items_[size_ - 1]; }

  T& emplace_back() {
    reserve(size_ + 1);
    return *new (items_ + size_++) T;
  }
  void push_back(T value) {
    reserve(size_ + 1);
    new (items_ + size_++) T(std::move(value));
  }
  void append(const T* first, const T* last) {
    reserve(size_ + (last - first));
    for (; first != last; ++first) new (items_ + size_++) T(*first);
  }
  void insert(size_t index, T value) {
    push_back(std::move(value));
    std::rotate(begin() + index, end() - 1, end());
  }
  void clear() {
    std::destroy(begin(), end());
    size_ = 0;
  }
  void reserve(size_t count) {
    if (count > capacity_) grow(count);
  }

  bool operator==(const SmallVector& other) const {
    if (size_ != other.size_) return false;
    for (size_t i = 0; i < size_; ++i) {
      if (items_[i] != other[i]) return false;
    }
    return true;
  }
  bool operator!=(const SmallVector& other) const { return !(*this == other); }

 private:
  T* inline_items() { return reinterpret_cast<T*>(buffer_); }

  // A few fixed moves, where a loop would cost more than the rest of a view does.
  [[gnu::always_inline]] bool copy_plainly(const SmallVector& other) {
    if constexpr (std::is_arithmetic_v<T>) {
      if (other.size_ > Inline) return false;
      std::memcpy(items_, other.items_, sizeof buffer_);
      size_ = other.size_;
    }
    return std::is_arithmetic_v<T>;
  }

  [[gnu::noinline]] void grow(size_t count) {
    const size_t capacity = std::max(count, 2 * capacity_);
    const size_t size = size_;
    T* items = std::allocator<T>().allocate(capacity);
    std::uninitialized_move(begin(), end(), items);
    release();
    items_ = items;
    size_ = size;
    capacity_ = capacity;
  }

  [[gnu::always_inline]] void release() {
    clear();
    if (items_ != inline_items()) std::allocator<T>().deallocate(items_, capacity_);
  }

  // Requires this vector to be empty and inline.
  void take(SmallVector& other) {
    if (other.items_ == other.inline_items()) {
      for (T& item : other) new (items_ + size_++) T(std::move(item));
      other.clear();
    } else {
      items_ = std::exchange(other.items_, other.inline_items());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, Inline);
    }
  }

  T* items_ = inline_items();
  size_t size_ = 0;
  size_t capacity_ = Inline;
  alignas(T) std::byte buffer_[sizeof(T[Inline])];
};

}  // namespace oarlock
