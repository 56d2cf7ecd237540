#pragma once

#include <oarlock.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace oarlock {

inline constexpr OarlockDevice kHost{OARLOCK_DEVICE_CPU, 0};

// A counted reference to memory that views share. Counts change only under the GIL.
class Storage {
 public:
  using Release = void (*)(void* owner);

  Storage() = default;
  Storage(const Storage& other) : block_(other.block_) {
    if (block_ != nullptr) ++block_->references;
  }
  Storage(Storage&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  Storage& operator=(Storage other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Storage() {
    if (block_ != nullptr && --block_->references == 0) destroy(block_);
  }

  // Uninitialised host memory, whose address is stored in `data`.
  static Storage allocate(size_t bytes, char*& data);
  // Another library's memory. `release(owner)` runs when the last view is gone, or if this throws.
  static Storage adopt(void* owner, Release release);

  explicit operator bool() const { return block_ != nullptr; }
  bool is_unique() const { return block_->references == 1; }
  OarlockDevice device() const { return block_->device; }
  // Counts writes, so that a value saved for a gradient is known to be unchanged.
  int64_t& version() const { return block_->version; }
  // Counts the writes that changed which gradients the contents depend on.
  int64_t& history() const { return block_->history; }

 private:
  struct Block {
    int64_t references;
    OarlockDevice device;
    size_t pooled_bytes;  // Nonzero if this header sits in a block from the allocator.
    void* owner;
    Release release;
    int64_t version = 0;
    int64_t history = 0;
  };

  explicit Storage(Block* block) : block_(block) {}
  static void destroy(Block* block);

  Block* block_ = nullptr;
};

}  // namespace oarlock
