#include "runtime/storage.h"

#include <cstdlib>
#include <new>

#include "runtime/allocator.h"
#include "runtime/error.h"
#include "runtime/workspace.h"

namespace oarlock {

// The header and the data share one allocation. Up to this size malloc's own per-thread cache is
// quicker than the allocator's lock.
constexpr size_t kLargestUnpooled = kBlocksAreExact ? 0 : 896;

Storage Storage::allocate(size_t bytes, char*& data, const Device& device) {
  if (!device.is_host()) return allocate_on_device(bytes, data, device);
  static_assert(sizeof(Block) <= kAlignment);
  const size_t pooled_bytes = bytes > kLargestUnpooled ? kAlignment + bytes : 0;
  const bool is_transient = pooled_bytes > 0 && allocates_transients;
  void* memory = is_transient       ? allocate_transient(pooled_bytes)
                 : pooled_bytes > 0 ? allocate_block(pooled_bytes)
                                    : std::malloc(sizeof(Block) + kAlignment + bytes);
  if (memory == nullptr) fail(ErrorKind::Memory, "cannot allocate ", bytes, " bytes");
  data = static_cast<char*>(memory) + sizeof(Block);
  data += -reinterpret_cast<uintptr_t>(data) % kAlignment;
  return Storage(new (memory)
                     Block{1, &device, pooled_bytes, is_transient ? memory : nullptr, nullptr});
}

Storage Storage::allocate_on_device(size_t bytes, char*& data, const Device& device) {
  void* memory = std::malloc(sizeof(Block));
  if (memory == nullptr) throw std::bad_alloc();
  Storage storage(new (memory) Block{1, &device, 0, nullptr, nullptr});
  storage.block_->owner = data = static_cast<char*>(device.allocate(bytes));
  storage.block_->bytes = bytes;
  if (on_device_allocation != nullptr) on_device_allocation(storage, data, bytes);
  return storage;
}

Storage Storage::adopt(void* owner, Release release, const Device& device) {
  void* memory = std::malloc(sizeof(Block));
  if (memory == nullptr) {
    release(owner);
    throw std::bad_alloc();
  }
  return Storage(new (memory) Block{1, &device, 0, owner, release});
}

void Storage::destroy(Block* block) {
  const Device& device = *block->device;
  if (!device.is_host()) {
    // Another library may have queued work on it.
    if (block->times_lent > 0 || block->release != nullptr) device.drain();
    device.free(block->owner, std::exchange(block->bytes, 0));
  }
  if (block->release != nullptr) block->release(block->owner);
  if (block->bytes > 0) {
    (block->owner == block ? free_transient : free_block)(block, block->bytes);
  } else {
    std::free(block);
  }
}

}  // namespace oarlock
