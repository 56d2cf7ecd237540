// Running a kernel's threads on the host, one fiber for each.
#pragma once

#include <stddef.h>

struct HostKernel {
  void (*run)(const void* arguments);
  size_t argument_bytes;
  unsigned most_threads;
};

struct Index {
  unsigned x;
};

extern "C" {
extern Index threadIdx, blockIdx;
void standin_barrier();
unsigned standin_shuffle(unsigned value, int bits);
unsigned standin_ballot(bool vote);
}

// Returns null, or the rule that the kernel broke. Each warp runs as far as it can before the next
// starts, and in either order, so that a missing barrier gives a wrong result.
const char* run_grid(const HostKernel& kernel, const void* arguments, unsigned blocks,
                     unsigned threads, bool backwards);
