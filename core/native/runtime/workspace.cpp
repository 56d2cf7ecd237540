#include "runtime/workspace.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "runtime/allocator.h"

namespace oarlock {
namespace {

// Its pages cost nothing until they are touched. A larger block is allocated on its own.
constexpr size_t kRegionBytes = size_t{64} << 20;

// Places blocks within a range of addresses, which it never reads. So that could be a device's.
class Region {
 public:
  Region(char* start, size_t bytes) : whole_{start, bytes} {
    gaps_.reserve(8);
    gaps_.push_back(whole_);
  }

  char* start() const { return whole_.start; }
  bool is_unused() const { return blocks_ == 0; }
  bool holds(const char* block) const {
    return std::less_equal<>()(whole_.start, block) && std::less<>()(block, whole_.end());
  }

  // From the smallest gap that fits. The untouched end of the range is the last choice.
  char* take(size_t bytes) {
    if (gaps_.capacity() < blocks_ + 2) gaps_.reserve(2 * blocks_ + 2);  // So `put` cannot fail.
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->bytes < bytes) continue;
      if (best == gaps_.end() || (gap->bytes < best->bytes && gap->end() != whole_.end())) {
        best = gap;
      }
      if (gap->bytes == bytes) break;
    }
    if (best == gaps_.end()) return nullptr;
    char* const block = best->start;
    *best = {block + bytes, best->bytes - bytes};
    if (best->bytes == 0) gaps_.erase(best);
    ++blocks_;
    return block;
  }

  void put(char* block, size_t bytes) {
    const auto is_before = [&](const Range& gap) { return gap.start < block; };
    auto next = std::partition_point(gaps_.begin(), gaps_.end(), is_before);
    if (next != gaps_.end() && next->start == block + bytes) {
      *next = {block, bytes + next->bytes};
    } else {
      next = gaps_.insert(next, {block, bytes});
    }
    if (next != gaps_.begin() && next[-1].end() == block) {
      next[-1].bytes += next->bytes;
      gaps_.erase(next);
    }
    --blocks_;
  }

 private:
  struct Range {
    char* end() const { return start + bytes; }

    char* start;
    size_t bytes;
  };

  Range whole_;
  std::vector<Range> gaps_;  // In order, and no two touch.
  size_t blocks_ = 0;
};

// The regions come from the allocator's cache, and all but the first go back there when unused.
class Workspace {
 public:
  // Null if there is no memory for another region.
  void* take(size_t bytes) try {
    {
      const std::lock_guard lock(mutex);
      for (Region& region : regions_) {
        if (char* block = region.take(bytes)) return block;
      }
    }
    // The two locks are never held together, since a fork takes them in any order.
    const auto give_back = [](void* start) { free_block(start, kRegionBytes); };
    std::unique_ptr<void, decltype(give_back)> memory(allocate_block(kRegionBytes), give_back);
    if (!memory) return nullptr;
    const std::lock_guard lock(mutex);
    Region& region = regions_.emplace_back(static_cast<char*>(memory.get()), kRegionBytes);
    std::ignore = memory.release();
    return region.take(bytes);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }

  // False if the block lies in no region.
  bool put(char* block, size_t bytes) {
    std::unique_lock lock(mutex);
    const auto holds_it = [&](const Region& region) { return region.holds(block); };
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
  std::vector<Region> regions_;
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
