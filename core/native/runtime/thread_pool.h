#pragma once

#include <oarlock.h>

#include <cstdint>

namespace oarlock {

inline constexpr int kMaxThreads = 256;

// Counts the calling thread. Workers start on first use, and again in the child of a fork.
void set_thread_count(int count);
int thread_count();

// As OarlockHost::parallel_for, on at most `threads` threads. While the pool serves one loop,
// others (nested, or from other threads) run on their caller alone.
void parallel_for(int threads, int64_t count, int64_t grain, OarlockLoopBody body, void* context);

}  // namespace oarlock
