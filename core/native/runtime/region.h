#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

namespace oarlock {

// Places blocks within a range of addresses or offsets. `Address{}` lies outside it.
template <class Address>
class Region {
 public:
  Region(Address start, size_t bytes) : whole_{start, bytes} {
    gaps_.reserve(8);
    gaps_.push_back(whole_);
  }

  Address start() const { return whole_.start; }
  bool is_unused() const { return blocks_ == 0; }
  bool holds(Address block) const {
    return std::less_equal<>()(whole_.start, block) && std::less<>()(block, whole_.end());
  }

  // From the smallest gap that fits. The untouched end of the range is the last choice.
  Address take(size_t bytes) {
    if (gaps_.capacity() < blocks_ + 2) gaps_.reserve(2 * blocks_ + 2);  // So `put` cannot fail.
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->bytes < bytes) continue;
      if (best == gaps_.end() || (gap->bytes < best->bytes && gap->end() != whole_.end())) {
        best = gap;
      }
      if (gap->bytes == bytes) break;
    }
    if (best == gaps_.end()) return {};
    const Address block = best->start;
    *best = {block + bytes, best->bytes - bytes};
    if (best->bytes == 0) gaps_.erase(best);
    ++blocks_;
    return block;
  }

  void put(Address block, size_t bytes) {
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
    Address end() const { return start + bytes; }

    Address start;
    size_t bytes;
  };

  Range whole_;
  std::vector<Range> gaps_;  // In order, and no two touch.
  size_t blocks_ = 0;
};

}  // namespace oarlock
