#pragma once

#include <pthread.h>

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

// The one instance of a type with a `mutex`. Never destroyed, since tensors may outlive static
// destructors. Locked across a fork, so that the child finds it whole.
template <class Shared>
Shared& locked_across_forks() {
  static Shared* const instance = [] {
    const auto unlock = [] { locked_across_forks<Shared>().mutex.unlock(); };
    pthread_atfork([] { locked_across_forks<Shared>().mutex.lock(); }, unlock, unlock);
    return new Shared;
  }();
  return *instance;
}

}  // namespace oarlock
