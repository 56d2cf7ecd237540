// Freed blocks are kept for reuse, because fresh pages cost more to fault in than most ops take.
#include "runtime/allocator.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <mutex>

namespace oarlock {
namespace {

constexpr size_t kCacheLimit = size_t{256} << 20;
constexpr size_t kSmallestBlock = 256;
constexpr size_t kSmallestMapping = size_t{256} << 10;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLargestBlock = size_t{1} << 62;

// Four size classes for each doubling, so a block is at most a quarter larger than requested.
struct SizeClass {
  explicit SizeClass(size_t wanted) {
    const size_t last = std::max(wanted, kSmallestBlock) - 1;
    const int shift = 61 - __builtin_clzll(last);
    index = 4 * size_t(shift) + (last >> shift) - 4;
    bytes = ((last >> shift) + 1) << shift;
  }
  size_t index;
  size_t bytes;
};

// Large blocks are mapped directly, so that evicting one gives its memory back to the system.
void* system_allocate(size_t bytes) {
  if (bytes < kSmallestMapping) return std::aligned_alloc(kAlignment, (bytes + 63) & ~size_t{63});
  const size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapping =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (slack == 0) return mapping;
  const size_t lead = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  char* block = static_cast<char*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(block + bytes, slack - lead);
#ifdef MADV_HUGEPAGE
  madvise(block, bytes, MADV_HUGEPAGE);
#endif
  return block;
}

void system_free(void* block, size_t bytes) {
  if (bytes < kSmallestMapping) {
    std::free(block);
  } else {
    munmap(block, bytes);
  }
}

class BlockCache {
 public:
  void* take(SizeClass size) {
    const std::lock_guard lock(mutex);
    return pop(bins_[size.index]);
  }

  void put(void* block, SizeClass size) {
    const std::lock_guard lock(mutex);
    shrink_to(kCacheLimit - size.bytes);
    Bin& bin = bins_[size.index];
    *static_cast<void**>(block) = bin.newest;
    bin = {block, size.bytes, ++clock_};
    cached_bytes_ += size.bytes;
  }

  void clear() {
    const std::lock_guard lock(mutex);
    shrink_to(0);
  }

  std::mutex mutex;

 private:
  // An intrusive LIFO free list: the newest block is the likeliest to be in a cache.
  struct Bin {
    void* newest = nullptr;
    size_t block_bytes = 0;
    uint64_t last_used = 0;
  };

  void* pop(Bin& bin) {
    void* block = bin.newest;
    if (block != nullptr) {
      bin.newest = *static_cast<void**>(block);
      cached_bytes_ -= bin.block_bytes;
    }
    return block;
  }

  void shrink_to(size_t limit) {
    const auto age = [](const Bin& bin) { return bin.newest ? bin.last_used : UINT64_MAX; };
    while (cached_bytes_ > limit) {
      Bin& stalest = *std::min_element(bins_.begin(), bins_.end(),
                                       [&](const Bin& a, const Bin& b) { return age(a) < age(b); });
      while (cached_bytes_ > limit && stalest.newest != nullptr) {
        system_free(pop(stalest), stalest.block_bytes);
      }
    }
  }

  std::array<Bin, 256> bins_;
  size_t cached_bytes_ = 0;
  uint64_t clock_ = 0;
};

BlockCache& cache() { return locked_across_forks<BlockCache>(); }

}  // namespace

void* allocate_block(size_t bytes) {
  if (bytes > kLargestBlock) return nullptr;
  if constexpr (kBlocksAreExact) {
    void* block = nullptr;
    return posix_memalign(&block, kAlignment, bytes) == 0 ? block : nullptr;
  }
  const SizeClass size(bytes);
  if (void* block = cache().take(size)) return block;
  if (void* block = system_allocate(size.bytes)) return block;
  cache().clear();
  return system_allocate(size.bytes);
}

void free_block(void* block, size_t bytes) {
  if constexpr (kBlocksAreExact) return std::free(block);
  const SizeClass size(bytes);
  if (size.bytes > kCacheLimit) {
    system_free(block, size.bytes);
  } else {
    cache().put(block, size);
  }
}

}  // namespace oarlock
