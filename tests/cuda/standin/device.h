// The stand-in's devices: their memory, and streams that run nothing until someone waits.
#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <vector>

struct CUstream_st {
  void run_up_to(size_t position);
  void finish() { run_up_to(done + tasks.size()); }

  CUctx_st* context;
  std::deque<std::function<void()>> tasks = {};
  size_t done = 0;
};

struct CUctx_st {
  int device;
  std::vector<CUstream_st*> streams = {};  // The first is the default one.
  CUresult error = CUDA_SUCCESS;           // It sticks.
  size_t reserved = 0;                     // In use, or freed and not yet trimmed.
  std::multiset<size_t> freed = {};
};

inline std::recursive_mutex standin_lock;
inline thread_local std::vector<CUctx_st*> context_stack;

// Says why on stderr, and returns the status.
CUresult refuse(CUresult status, const char* reason);
long setting(const char* variable, long otherwise);

// Addresses on a device are in a range that the host can neither read nor write.
bool is_device_address(uintptr_t address);
uintptr_t allocate_block(CUctx_st* context, size_t bytes);
// Gives its size, or 0 if it is not a live block.
size_t retire_block(uintptr_t address);
// Unmaps a retired block. False if something wrote just outside it.
bool release_block(uintptr_t address, size_t bytes);
// Where the bytes really are. Null unless they lie within one live block of this context.
char* resolve(CUctx_st* context, uintptr_t address, size_t bytes);
