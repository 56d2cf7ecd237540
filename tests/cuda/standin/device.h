// The stand-in's devices: their memory, and streams that run nothing until someone waits.
#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <vector>

struct CUgraph_st {
  CUctx_st* context;
  std::deque<std::function<void()>> tasks = {};
  std::vector<uintptr_t> addresses = {};  // Of all the memory that the tasks use.
  bool is_invalid = false;
};

struct CUstream_st {
  void run_up_to(size_t position);
  void finish() { run_up_to(done + tasks.size()); }

  CUctx_st* context;
  bool is_blocking = true;
  std::deque<std::function<void()>> tasks = {};
  size_t done = 0;
  CUgraph_st* capture = nullptr;  // While it is set, the tasks are for this graph.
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
inline thread_local CUgraph_st* own_capture = nullptr;  // The one that this thread began.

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

// Refuses a call that a capture forbids, which also ruins the capture.
CUresult invalidate(CUgraph_st& capture, const char* reason);

// Every call that needs a context goes through here.
template <class Body>
CUresult in_context(Body body) {
  const std::lock_guard lock(standin_lock);
  if (context_stack.empty()) return refuse(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  CUcontext context = context_stack.back();
  if (context->error != CUDA_SUCCESS) return context->error;
  const CUresult status = body(context);
  return status != CUDA_SUCCESS ? status : context->error;
}

// For a call whose work can be captured.
template <class Body>
CUresult on_any_stream(CUstream stream, Body body) {
  return in_context([&](CUcontext context) {
    if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
      for (CUstream other : context->streams) {
        if (other->capture != nullptr && other->is_blocking)
          return invalidate(*other->capture, "the default stream would wait for a captured one");
      }
      stream = context->streams[0];
    }
    if (stream->context != context)
      return refuse(CUDA_ERROR_INVALID_HANDLE, "the stream is another context's");
    return body(*stream);
  });
}

// For all others. A driver would capture allocations and copies of pinned memory, but a graph that
// had them would give away its memory, or read the host's when it is gone.
template <class Body>
CUresult on_stream(CUstream handle, Body body) {
  return on_any_stream(handle, [&](CUstream_st& stream) {
    if (stream.capture == nullptr) return body(stream);
    return invalidate(*stream.capture, "a captured stream waits, allocates or uses host memory");
  });
}
