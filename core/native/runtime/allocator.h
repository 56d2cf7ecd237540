#pragma once

#include <cstddef>

namespace oarlock {

inline constexpr size_t kAlignment = 64;

// AddressSanitizer sees an overrun or a use after free only if blocks are exact and never reused.
#ifdef __SANITIZE_ADDRESS__
inline constexpr bool kBlocksAreExact = true;
#else
inline constexpr bool kBlocksAreExact = false;
#endif

// Host memory aligned to kAlignment, or null if there is none. Any thread may call these.
void* allocate_block(size_t bytes);
// `bytes` is what the block was allocated with.
void free_block(void* block, size_t bytes);

}  // namespace oarlock
