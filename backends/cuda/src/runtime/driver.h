// The part of the CUDA driver's API that is used. Each function returns a status.
#pragma once

#include <cstddef>

#include "runtime/symbols.h"

namespace oarlock_cuda {

using Handle = void*;

struct PoolProperties {
  int allocation_type = 1;  // Pinned.
  int handle_types = 0;
  int location_type = 1;  // A device.
  int device = 0;
  char unused[72] = {};
};

struct Driver {
  static constexpr int kOutOfMemory = 2;
  static constexpr int kNoDevice = 100;
  static constexpr int kMultiprocessors = 16;
  static constexpr int kMajorVersion = 75;
  static constexpr int kMinorVersion = 76;
  static constexpr int kSupportsPools = 115;
  static constexpr int kReleaseThreshold = 4;
  static constexpr unsigned kNoTiming = 2;
  static constexpr unsigned kNonBlocking = 1;
  static constexpr int kRelaxedCapture = 2;

  explicit Driver(void* library) : library(library) {}
  Symbol find(const char* name) const { return {library, name}; }

  void* library;
  int (*init)(unsigned flags) = find("cuInit");
  int (*error_name)(int status, const char** name) = find("cuGetErrorName");
  int (*device_count)(int* count) = find("cuDeviceGetCount");
  int (*device_at)(int* device, int index) = find("cuDeviceGet");
  int (*device_name)(char* name, int capacity, int device) = find("cuDeviceGetName");
  int (*attribute)(int* value, int attribute, int device) = find("cuDeviceGetAttribute");
  int (*total_memory)(size_t* bytes, int device) = find("cuDeviceTotalMem_v2");

  int (*retain_primary)(Handle* context, int device) = find("cuDevicePrimaryCtxRetain");
  int (*current_context)(Handle* context) = find("cuCtxGetCurrent");
  int (*push_context)(Handle context) = find("cuCtxPushCurrent_v2");
  int (*pop_context)(Handle* context) = find("cuCtxPopCurrent_v2");
  int (*wait_for_context)() = find("cuCtxSynchronize");

  int (*create_stream)(Handle* stream, unsigned flags) = find("cuStreamCreate");
  int (*wait_for_stream)(Handle stream) = find("cuStreamSynchronize");
  int (*create_event)(Handle* event, unsigned flags) = find("cuEventCreate");
  int (*record_event)(Handle event, Handle stream) = find("cuEventRecord");
  int (*follow_event)(Handle stream, Handle event, unsigned flags) = find("cuStreamWaitEvent");

  int (*create_pool)(Handle* pool, const PoolProperties* properties) = find("cuMemPoolCreate");
  int (*set_pool_attribute)(Handle pool, int attribute,
                            void* value) = find("cuMemPoolSetAttribute");
  int (*trim_pool)(Handle pool, size_t bytes_to_keep) = find("cuMemPoolTrimTo");
  int (*allocate)(void** data, size_t bytes, Handle pool,
                  Handle stream) = find("cuMemAllocFromPoolAsync");
  int (*free)(void* data, Handle stream) = find("cuMemFreeAsync");
  int (*allocate_pinned)(void** data, size_t bytes, unsigned flags) = find("cuMemHostAlloc");
  int (*upload)(void* target, const void* source, size_t bytes,
                Handle stream) = find("cuMemcpyHtoDAsync_v2");
  int (*download)(void* target, const void* source, size_t bytes,
                  Handle stream) = find("cuMemcpyDtoHAsync_v2");
  int (*fill)(void* target, unsigned char byte, size_t bytes,
              Handle stream) = find("cuMemsetD8Async");

  int (*begin_capture)(Handle stream, int mode) = find("cuStreamBeginCapture_v2");
  int (*end_capture)(Handle stream, Handle* graph) = find("cuStreamEndCapture");
  int (*instantiate)(Handle* executable, Handle graph,
                     unsigned long long flags) = find("cuGraphInstantiateWithFlags");
  int (*launch_graph)(Handle executable, Handle stream) = find("cuGraphLaunch");
  int (*destroy_graph)(Handle graph) = find("cuGraphDestroy");
  int (*destroy_executable)(Handle executable) = find("cuGraphExecDestroy");

  int (*load_module)(Handle* module, const void* image) = find("cuModuleLoadData");
  int (*find_function)(Handle* function, Handle module,
                       const char* name) = find("cuModuleGetFunction");
  int (*launch)(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                Handle stream, void** parameters, void** extra) = find("cuLaunchKernel");
};

// Loads and initialises the driver. Throws, with the reason, if no GPU can be used.
void connect_driver();
// Requires that to have succeeded. Throws in a process that was forked since.
const Driver& driver();
// Throws unless the status is success. `doing` completes "CUDA failed to".
void check(int status, const char* doing);

}  // namespace oarlock_cuda
