// A stand-in for libcuda.so.1. It is built against NVIDIA's cuda.h, so that the names, constants
// and structs that the backend declares for itself are checked too.
//
// STANDIN_GPUS, STANDIN_MEMORY, STANDIN_VERSION and STANDIN_ARCHITECTURE describe the machine.
// STANDIN_VERSION_STATUS and STANDIN_INIT_STATUS are what those two calls return, and
// STANDIN_OPEN_STATUS_0, _1 and so on what opening each device does.
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>

#include "block.h"
#include "device.h"
#include "kernels.h"

struct CUevent_st {
  CUstream stream;
  size_t position;
  std::chrono::steady_clock::time_point reached = {};
};
struct CUmod_st {
  CUcontext context;
  std::string image;
};
struct CUfunc_st {
  CUcontext context;
  const HostKernel* kernel;
};

extern "C" {
long standin_launches = 0;
long standin_waits = 0;
long standin_retained = 0;
}

namespace {

bool is_initialised = false;

// Gives a function that queues `body(the bytes at address)`.
template <class Body>
auto accessing(CUdeviceptr address, size_t bytes, Body body) {
  return [=](CUstream_st& stream) {
    char* data = resolve(stream.context, address, bytes);
    if (data == nullptr)
      return refuse(CUDA_ERROR_INVALID_VALUE, "a copy goes outside this device's memory");
    stream.tasks.push_back([=] { body(data); });
    return CUDA_SUCCESS;
  };
}

bool is_host_pointer(uintptr_t word) {
  unsigned char resident = 0;
  return word >> 32 != 0 && word >> 48 == 0 &&
         mincore(reinterpret_cast<void*>(word & -uintptr_t(getpagesize())), 1, &resident) == 0;
}

size_t capacity() { return setting("STANDIN_MEMORY", 1L << 31); }

}  // namespace

CUresult cuDriverGetVersion(int* version) {
  if (const long status = setting("STANDIN_VERSION_STATUS", 0)) return CUresult(status);
  return *version = setting("STANDIN_VERSION", 13000), CUDA_SUCCESS;
}

CUresult cuInit(unsigned) {
  if (const long status = setting("STANDIN_INIT_STATUS", 0)) return CUresult(status);
  is_initialised = setting("STANDIN_GPUS", 2) > 0;
  return is_initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult, const char** name) {
  return *name = "STANDIN_ERROR", CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = setting("STANDIN_GPUS", 2);
  return is_initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return index >= 0 && index < setting("STANDIN_GPUS", 2) ? CUDA_SUCCESS
                                                          : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  return std::snprintf(name, size, "Stand-in"), CUDA_SUCCESS;
}
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return *bytes = capacity(), CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const int architecture = setting("STANDIN_ARCHITECTURE", 90);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return *value = architecture / 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return *value = architecture % 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 2, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return *value = 1, CUDA_SUCCESS;
    default: return refuse(CUDA_ERROR_INVALID_VALUE, "that attribute is not modelled");
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  static std::map<int, CUctx_st> primaries;
  const std::string variable = "STANDIN_OPEN_STATUS_" + std::to_string(device);
  if (const long status = setting(variable.c_str(), 0)) return CUresult(status);
  const std::lock_guard lock(standin_lock);
  ++standin_retained;
  *context = &primaries.try_emplace(device, CUctx_st{device}).first->second;
  if ((*context)->streams.empty()) (*context)->streams.push_back(new CUstream_st{*context});
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return --standin_retained, CUDA_SUCCESS; }

CUresult cuCtxGetCurrent(CUcontext* context) {
  return *context = context_stack.empty() ? nullptr : context_stack.back(), CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return context_stack.push_back(context), CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_stack.empty()) return refuse(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  return *context = context_stack.back(), context_stack.pop_back(), CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  return in_context([](CUcontext context) {
    ++standin_waits;
    for (CUstream stream : context->streams) {
      if (stream->capture != nullptr)
        return invalidate(*stream->capture, "the context is waited for during a capture");
      stream->finish();
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return in_context([&](CUcontext context) {
    *stream = new CUstream_st{context, flags != CU_STREAM_NON_BLOCKING};
    return context->streams.push_back(*stream), CUDA_SUCCESS;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return on_stream(
      handle, [](CUstream_st& stream) { return ++standin_waits, stream.finish(), CUDA_SUCCESS; });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return in_context([&](CUcontext context) {
    return *event = new CUevent_st{context->streams[0], 0}, CUDA_SUCCESS;
  });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return on_stream(handle, [&](CUstream_st& stream) {
    return *event = {&stream, stream.done + stream.tasks.size()}, CUDA_SUCCESS;
  });
}

// Only the default stream's events are waited for, and that waits for the other streams.
CUresult cuEventSynchronize(CUevent event) {
  const CUresult status = cuCtxSynchronize();
  return event->reached = std::chrono::steady_clock::now(), status;
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  if (start->reached == decltype(start->reached)()) start = end;
  return *milliseconds =
             std::chrono::duration<float, std::milli>(end->reached - start->reached).count(),
         CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) {
  return on_stream(handle, [&](CUstream_st& stream) {
    return stream.tasks.push_back([mark = *event] { mark.stream->run_up_to(mark.position); }),
           CUDA_SUCCESS;
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return in_context([&](CUcontext context) {
    CUmemPoolProps wanted{};
    wanted.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    wanted.location = {CU_MEM_LOCATION_TYPE_DEVICE, context->device};
    *pool = reinterpret_cast<CUmemoryPool>(context);
    return std::memcmp(properties, &wanted, sizeof wanted) == 0 ? CUDA_SUCCESS
                                                                : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute attribute, void*) {
  return attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// The pool is as fragmented as can be: a freed block serves only a request of its own size.
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool,
                                 CUstream handle) {
  return on_stream(handle, [&](CUstream_st& stream) {
    CUctx_st& context = *stream.context;
    if (bytes == 0) return refuse(CUDA_ERROR_INVALID_VALUE, "an allocation has no bytes");
    if (!context.freed.extract(bytes)) {
      if (bytes > capacity() - context.reserved) return CUDA_ERROR_OUT_OF_MEMORY;
      context.reserved += bytes;
    }
    return *address = allocate_block(&context, bytes), CUDA_SUCCESS;
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return on_stream(handle, [&](CUstream_st& stream) {
    CUcontext context = stream.context;
    const size_t bytes = retire_block(address);
    if (bytes == 0)
      return context->error = refuse(CUDA_ERROR_INVALID_VALUE, "what is freed is not a live block");
    stream.tasks.push_back([=] {
      context->freed.insert(bytes);
      if (!release_block(address, bytes))
        context->error = refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel wrote outside a block");
    });
    return CUDA_SUCCESS;
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool, size_t) {
  return in_context([](CUcontext context) {
    for (const size_t bytes : context->freed) context->reserved -= bytes;
    return context->freed.clear(), CUDA_SUCCESS;
  });
}

CUresult cuMemHostAlloc(void** data, size_t bytes, unsigned) {
  return *data = std::malloc(bytes), CUDA_SUCCESS;
}

// The host's memory is touched as late as the driver may touch it.
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
  return on_stream(stream,
                   accessing(target, bytes, [=](char* data) { std::memcpy(data, source, bytes); }));
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes, CUstream stream) {
  return on_stream(stream,
                   accessing(source, bytes, [=](char* data) { std::memcpy(target, data, bytes); }));
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char byte, size_t bytes, CUstream stream) {
  return on_any_stream(
      stream, accessing(target, bytes, [=](char* data) { std::memset(data, byte, bytes); }));
}

// It takes a cubin, or else text that names the kernel: compiling them all one by one takes too
// long.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const char* bytes = static_cast<const char*>(image);
  size_t size = std::strlen(bytes);
  if (std::strncmp(bytes, ELFMAG, SELFMAG) == 0)
    size = static_cast<const Elf64_Ehdr*>(image)->e_shoff;
  return in_context([&](CUcontext context) {
    return *module = new CUmod_st{context, {bytes, size}}, CUDA_SUCCESS;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const HostKernel* kernel = find_kernel(name, __builtin_return_address(0));
  if (kernel == nullptr || module->image.find(name) == std::string::npos)
    return refuse(CUDA_ERROR_NOT_FOUND, name);
  return *function = new CUfunc_st{module->context, kernel}, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream handle, void** parameters, void** extra) {
  return on_any_stream(handle, [&](CUstream_st& stream) {
    const auto invalid = [](const char* reason) {
      return refuse(CUDA_ERROR_INVALID_VALUE, reason);
    };
    CUcontext context = stream.context;
    const HostKernel& kernel = *function->kernel;
    if (function->context != context) return invalid("the kernel was loaded for another device");
    if (grid_x == 0 || grid_x > INT32_MAX)
      return invalid("the grid must have 1 to 2**31 - 1 blocks");
    if (block_x == 0 || block_x > std::min(1024U, kernel.most_threads))
      return invalid("the block has too many threads, or none");
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || block_x % 32 != 0 ||
        shared_bytes != 0 || parameters != nullptr || extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER ||
        extra[2] != CU_LAUNCH_PARAM_BUFFER_SIZE || extra[4] != CU_LAUNCH_PARAM_END) {
      return invalid("that form of launch is not modelled");
    }
    const size_t bytes = *static_cast<size_t*>(extra[3]);
    if (bytes != kernel.argument_bytes || bytes > 32764)
      return invalid("the arguments have the wrong size");

    std::vector<uintptr_t> words((bytes + 7) / 8);
    std::memcpy(words.data(), extra[1], bytes);
    for (uintptr_t& word : words) {
      if (is_device_address(word)) {
        word = reinterpret_cast<uintptr_t>(resolve(context, word, 0));
        if (word == 0) return invalid("a launch has a pointer that is stale or another device's");
      } else if (is_host_pointer(word)) {
        return invalid("a launch has a pointer to host memory");
      }
    }
    // In no regular pattern, which an op of several launches could keep step with.
    const bool backwards = __builtin_parityl(++standin_launches);
    stream.tasks.push_back([=, &kernel] {
      if (const char* broken = run_grid(kernel, words.data(), grid_x, block_x, backwards)) {
        context->error = refuse(CUDA_ERROR_LAUNCH_FAILED, broken);
      }
    });
    return CUDA_SUCCESS;
  });
}
