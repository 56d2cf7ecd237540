// A model's weights push all else out of the caches, so what a call reads once comes from memory.
#pragma once

#include <cstddef>

namespace oarlock {

inline constexpr size_t kCacheLine = 64;

// The memory need not exist any more.
inline void prefetch(const void* start, size_t bytes = 1) {
  const auto* const first = static_cast<const char*>(start);
  for (size_t offset = 0; offset < bytes; offset += kCacheLine) __builtin_prefetch(first + offset);
  asm volatile("");  // GCC drops the calls of a function that only prefetches.
}

}  // namespace oarlock
