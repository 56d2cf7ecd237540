#include "runtime/workspace.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/region.h"

namespace oarlock {
namespace {

// Its pages cost nothing until they are touched. A larger block is allocated on its own.
constexpr size_t kRegionBytes = size_t{64} << 20;

// The regions come from the allocator's cache, and all but the first go back there when unused.
class Workspace {
 public:
  // Null if there is no memory for another region.
  void* take(size_t bytes) try {
    {
      const std::lock_guard lock(mutex);
      for (Region<char*>& region : regions_) {
        if (char* block = region.take(bytes)) return block;
      }
    }
    // The two locks are never held together, since a fork takes them in any order.
    const auto give_back = [](void* start) { free_block(start, kRegionBytes); };
    std::unique_ptr<void, decltype(give_back)> memory(allocate_block(kRegionBytes), give_back);
    if (!memory) return nullptr;
    const std::lock_guard lock(mutex);
    Region<char*>& region = regions_.emplace_back(static_cast<char*>(memory.get()), kRegionBytes);
    std::ignore = memory.release();
    return region.take(bytes);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }

  // False if the block lies in no region.
  bool put(char* block, size_t bytes) {
    std::unique_lock lock(mutex);
    const auto holds_it = [&](const Region<char*>& region) { return region.holds(block); };
    const auto region = std::find_if(regions_.begin(), regions_.end(), holds_it);
    if (region == regions_.end()) return false;
    region->put(block, bytes);
    if (region == regions_.begin() || !region->is_unused()) return true;
    char* const start = region->start();
    regions_.erase(region);
    lock.unlock();
    free_block(start, kRegionBytes);
    return true;
  }

  std::mutex mutex;

 private:
  std::vector<Region<char*>> regions_;
};

Workspace& workspace() { return locked_across_forks<Workspace>(); }

bool suits_a_region(size_t bytes) { return !kBlocksAreExact && bytes <= kRegionBytes / 2; }
size_t in_whole_lines(size_t bytes) { return (bytes + kAlignment - 1) & ~(kAlignment - 1); }

}  // namespace

void* allocate_transient(size_t bytes) {
  void* const block = suits_a_region(bytes) ? workspace().take(in_whole_lines(bytes)) : nullptr;
  return block != nullptr ? block : allocate_block(bytes);
}

void free_transient(void* block, size_t bytes) {
  if (!suits_a_region(bytes) || !workspace().put(static_cast<char*>(block), in_whole_lines(bytes)))
    free_block(block, bytes);
}

}  // namespace oarlock
