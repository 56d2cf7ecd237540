#pragma once

#include <array>
#include <mutex>
#include <vector>

#include "runtime/driver.h"

namespace oarlock_cuda {

class Allocator {
 public:
  virtual void* allocate(size_t bytes) = 0;
  virtual void free(void* data, size_t bytes) = 0;

 protected:
  ~Allocator() = default;
};

// A stream-ordered allocator for one device: a freed block can be reused at once, since its next
// use is queued behind its last. Calls need the device's context to be current.
class Memory final : public Allocator {
 public:
  Memory(int device, Handle stream);

  void* allocate(size_t bytes) override;
  void free(void* data, size_t bytes) override;
  // Each has finished with the host's memory when it returns. A small upload does not wait.
  void upload(void* target, const void* source, size_t bytes);
  void download(void* target, const void* source, size_t bytes);

 private:
  // Small blocks come in powers of two and are cached here, which is faster than the driver's pool.
  static constexpr int kSmallestBits = 8;
  static constexpr int kSizeClasses = 13;
  static constexpr size_t kMostKeptPerClass = 64;
  static constexpr size_t kStagingBytes = size_t{1} << 20;

  // Negative for a block that is not cached.
  int size_class(size_t bytes) const;
  void release_unused();

  Handle stream_;
  Handle pool_ = nullptr;
  size_t capacity_ = 0;
  bool keeps_blocks_;
  std::mutex kept_lock_;
  std::array<std::vector<void*>, kSizeClasses> kept_;
  std::mutex staging_lock_;
  char* staging_ = nullptr;  // A pinned staging buffer, filled in turn by small uploads.
  size_t staged_ = 0;
};

}  // namespace oarlock_cuda
