#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "runtime/device.h"

namespace oarlock {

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

  // Uninitialised memory, whose address is stored in `data`.
  static Storage allocate(size_t bytes, char*& data, const Device& device);
  // Another library's memory. `release(owner)` runs when the last view is gone, or if this throws.
  static Storage adopt(void* owner, Release release, const Device& device = host_device);

  explicit operator bool() const { return block_ != nullptr; }
  bool is_unique() const { return block_->references == 1; }
  const Device& device() const { return *block_->device; }
  // Another library has it too, so on a device its release waits for all work, theirs and ours.
  void mark_shared() const { block_->is_shared = true; }
  // Counts writes, so that a value saved for a gradient is known to be unchanged.
  int64_t& version() const { return block_->version; }
  // Counts the writes that changed which gradients the contents depend on.
  int64_t& history() const { return block_->history; }

 private:
  struct Block {
    int64_t references;
    const Device* device;
    size_t bytes;  // Taken from the device, or from the allocator with this header; or else 0.
    void* owner;   // What `release` takes, or the address of our own memory on a device.
    Release release;
    bool is_shared = false;
    int64_t version = 0;
    int64_t history = 0;
  };

  explicit Storage(Block* block) : block_(block) {}
  static Storage allocate_on_device(size_t bytes, char*& data, const Device& device);
  static void destroy(Block* block);

  Block* block_ = nullptr;
};

}  // namespace oarlock
