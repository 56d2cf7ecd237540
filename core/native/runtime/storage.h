#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "runtime/device.h"

namespace oarlock {

// A reference-counted buffer that views share. Counts change only under the GIL.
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

  // While it is set, what this thread allocates is not expected to outlive the run of a plan.
  static inline thread_local bool allocates_transients = false;

  // If set, it is told of each allocation on a device, by any thread.
  static inline void (*on_device_allocation)(const Storage&, char* data, size_t bytes) = nullptr;

  // Uninitialised memory, whose address is stored in `data`.
  static Storage allocate(size_t bytes, char*& data, const Device& device);
  // Another library's memory. `release(owner)` runs when the last view is gone, or if this throws.
  static Storage adopt(void* owner, Release release, const Device& device = host_device);

  explicit operator bool() const { return block_ != nullptr; }
  bool is_unique() const { return block_->references == 1; }
  const Device& device() const { return *block_->device; }
  bool is_adopted() const { return block_->release != nullptr; }
  bool is_transient() const { return block_->owner == block_ && device().is_host(); }
  bool is(const Storage& other) const { return block_ == other.block_; }
  // Tells it from other storages for as long as it lives.
  const void* identity() const { return block_; }
  // Two allocations never overlap, whatever addresses a device gives them.
  bool is_apart_from(const Storage& other) const {
    return &device() != &other.device() || !(is(other) || is_adopted() || other.is_adopted());
  }
  // What `adopt` was given along with this function, or else null.
  void* owner(Release release) const {
    return block_->release == release ? block_->owner : nullptr;
  }
  // Whether another library can write to it now, through a Loan.
  bool is_lent() const { return block_->open_loans > 0; }
  uint32_t times_lent() const { return block_->times_lent; }
  // Changes with each write of ours, and is never the same for two storages.
  int64_t version() const { return block_->version; }
  void note_write() const { block_->version = ++clock_; }
  // Opens a loan that never ends.
  void disown() const {
    ++block_->open_loans;
    block_->times_lent = block_->times_lent + 1 != 0 ? block_->times_lent + 1 : 1;
  }
  // Counts the writes that changed which gradients the contents depend on.
  int64_t& history() const { return block_->history; }

 private:
  friend class Loan;

  struct Block {
    int64_t references;
    const Device* device;
    size_t bytes;  // Taken from the device, or from the allocator with this header; or else 0.
    void* owner;   // What `release` takes, our memory on a device, or the block if transient.
    Release release;
    uint32_t open_loans = 0;
    uint32_t times_lent = 0;
    int64_t version = ++clock_;
    int64_t history = 0;
  };

  explicit Storage(Block* block) : block_(block) {}
  static Storage allocate_on_device(size_t bytes, char*& data, const Device& device);
  static void destroy(Block* block);

  static inline int64_t clock_ = 0;

  Block* block_ = nullptr;
};

// Keeps memory alive for another library, whose writes do not bump the version.
class Loan {
 public:
  explicit Loan(Storage storage) : storage_(std::move(storage)) { storage_.disown(); }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() { --storage_.block_->open_loans; }

 private:
  Storage storage_;
};

}  // namespace oarlock
