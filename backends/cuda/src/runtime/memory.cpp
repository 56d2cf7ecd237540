#include "runtime/memory.h"

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace oarlock_cuda {

Memory::Memory(int device, Handle stream)
    : stream_(stream), keeps_blocks_(std::getenv("OARLOCK_CUDA_EXACT_BLOCKS") == nullptr) {
  PoolProperties properties;
  properties.device = device;
  check(driver().create_pool(&pool_, &properties), "create a memory pool");
  // By default, each synchronisation would release the pool's memory.
  uint64_t keep_all = UINT64_MAX;
  check(driver().set_pool_attribute(pool_, Driver::kReleaseThreshold, &keep_all),
        "set up its pool");
  check(driver().total_memory(&capacity_, device), "read the size of its memory");
  void* pinned = nullptr;
  check(driver().allocate_pinned(&pinned, kStagingBytes, 0), "pin host memory");
  staging_ = static_cast<char*>(pinned);
}

int Memory::size_class(size_t bytes) const {
  const int bits =
      bytes > size_t{1} << kSmallestBits ? 64 - __builtin_clzll(bytes - 1) : kSmallestBits;
  return keeps_blocks_ && bits - kSmallestBits < kSizeClasses ? bits - kSmallestBits : -1;
}

void* Memory::allocate(size_t bytes) {
  void* data = nullptr;
  size_t rounded = bytes;
  if (const int index = size_class(bytes); index >= 0) {
    rounded = size_t{1} << (index + kSmallestBits);
    const std::lock_guard lock(kept_lock_);
    if (!kept_[index].empty()) {
      data = kept_[index].back();
      kept_[index].pop_back();
      return data;
    }
  }
  int status = Driver::kOutOfMemory;
  for (int attempt = 0; attempt < 2 && status == Driver::kOutOfMemory && rounded <= capacity_;
       ++attempt) {
    status = driver().allocate(&data, rounded, pool_, stream_);
    // Also after the last attempt, so that a failed request leaves no memory reserved.
    if (status == Driver::kOutOfMemory) release_unused();
  }
  if (status == Driver::kOutOfMemory) {
    throw Failure(OARLOCK_MEMORY_ERROR, "cannot allocate " + std::to_string(bytes) +
                                            " bytes on a GPU that has " +
                                            std::to_string(capacity_) + " in all");
  }
  check(status, "allocate memory");
  return data;
}

void Memory::free(void* data, size_t bytes) {
  if (const int index = size_class(bytes); index >= 0) {
    const std::lock_guard lock(kept_lock_);
    if (kept_[index].size() < kMostKeptPerClass) return kept_[index].push_back(data);
  }
  driver().free(data, stream_);  // It fails only at exit, or in a poisoned context.
}

void Memory::release_unused() {
  {
    const std::lock_guard lock(kept_lock_);
    for (std::vector<void*>& blocks : kept_) {
      for (void* block : blocks) driver().free(block, stream_);
      blocks.clear();
    }
  }
  check(driver().wait_for_stream(stream_), "finish its work");
  check(driver().trim_pool(pool_, 0), "trim its pool");
}

void Memory::upload(void* target, const void* source, size_t bytes) {
  if (bytes > kStagingBytes / 8) {
    check(driver().upload(target, source, bytes, stream_), "copy to the device");
    return check(driver().wait_for_stream(stream_), "finish its work");
  }
  const std::lock_guard lock(staging_lock_);
  if (staged_ + bytes > kStagingBytes) {
    check(driver().wait_for_stream(stream_), "finish its work");
    staged_ = 0;
  }
  std::memcpy(staging_ + staged_, source, bytes);
  check(driver().upload(target, staging_ + staged_, bytes, stream_), "copy to the device");
  staged_ += (bytes + 15) / 16 * 16;
}

void Memory::download(void* target, const void* source, size_t bytes) {
  check(driver().download(target, source, bytes, stream_), "copy from the device");
  check(driver().wait_for_stream(stream_), "finish its work");
}

}  // namespace oarlock_cuda
