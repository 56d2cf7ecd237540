#include "runtime/gpu.h"

#include <algorithm>

#include "runtime/services.h"

namespace oarlock_cuda {
namespace {

std::atomic<Gpu*> open_gpus[kMostGpus];

int gpu_count() {
  int count = 0;
  check(driver().device_count(&count), "count its devices");
  return std::min(count, kMostGpus);
}

int device_number(int index) {
  int device = 0;
  check(driver().device_at(&device, index), "find a device");
  return device;
}

int read_attribute(int device, int attribute) {
  int value = 0;
  check(driver().attribute(&value, attribute, device), "describe a device");
  return value;
}

// Gives back the hundreds of megabytes that a context holds, unless another library shares it.
void release_primary(int index) {
  void* release = dlsym(driver().library, "cuDevicePrimaryCtxRelease_v2");
  if (release != nullptr) reinterpret_cast<int (*)(int)>(release)(device_number(index));
}

}  // namespace

Gpu& Gpu::at(int index) { return *open_gpus[index]; }

Gpu& Gpu::open(int index) {
  const int count = gpu_count();
  if (index >= count) {
    throw Failure(OARLOCK_VALUE_ERROR, "there is no such device: the driver finds " +
                                           std::to_string(count) + (count == 1 ? " GPU" : " GPUs") +
                                           ", numbered from 0");
  }
  static std::mutex opening;
  const std::lock_guard lock(opening);
  if (open_gpus[index] != nullptr) return at(index);

  auto gpu = std::make_unique<Gpu>();
  gpu->index = index;
  try {
    gpu->start();
  } catch (const Failure& failure) {
    // Whatever the cause, the place is not available. The next request tries again.
    if (gpu->context != nullptr) release_primary(index);
    throw Failure(OARLOCK_VALUE_ERROR, failure.what());
  }
  open_gpus[index] = gpu.release();
  return at(index);
}

void Gpu::start() {
  const int device = device_number(index);
  architecture = 10 * read_attribute(device, Driver::kMajorVersion) +
                 read_attribute(device, Driver::kMinorVersion);
  multiprocessors = read_attribute(device, Driver::kMultiprocessors);
  if (architecture < (services.cuda_version >= 13 ? 75 : 70)) {
    throw Failure(OARLOCK_VALUE_ERROR, "the GPU is too old: it is sm_" +
                                           std::to_string(architecture) +
                                           ", and CUDA 13 needs sm_75 or later, or CUDA 12 sm_70");
  }
  if (read_attribute(device, Driver::kSupportsPools) == 0) {
    throw Failure(OARLOCK_VALUE_ERROR, "the GPU does not support stream-ordered memory pools");
  }
  Handle retained = nullptr;
  check(driver().retain_primary(&retained, device), "open a device");
  context = retained;
  const Entered entered(*this);
  check(driver().create_stream(&stream, 0), "create a stream");
  check(driver().create_event(&event_, Driver::kNoTiming), "create an event");
  memory = std::make_shared<Memory>(device, stream);
  scratch = memory.get();
  fault = static_cast<Fault*>(memory->allocate(sizeof(Fault)));
  check(driver().fill(fault, 0, sizeof(Fault), stream), "clear memory");
  start_twin();
}

void Gpu::start_twin() {
  twin = std::make_unique<Gpu>();
  twin->index = index;
  twin->architecture = architecture;
  twin->multiprocessors = multiprocessors;
  twin->context = context;
  twin->memory = memory;
  twin->fault = fault;
  check(driver().create_stream(&twin->stream, Driver::kNonBlocking), "create a stream");
}

void Gpu::synchronize() {
  const std::lock_guard lock(capture_lock);  // The driver refuses this during a capture.
  check(driver().wait_for_context(), "finish its work");
}

std::string Gpu::names() {
  std::string names;
  for (int index = 0, count = gpu_count(); index < count; ++index) {
    char name[256] = {};
    check(driver().device_name(name, sizeof name - 1, device_number(index)), "name a device");
    names += (index > 0 ? ", " : "") + std::string(name);
  }
  return names;
}

Fault Gpu::take_fault() {
  Fault found{};
  const std::lock_guard lock(lock_);
  if (!may_have_fault.exchange(false)) return found;
  memory->download(&found, fault, sizeof found);
  if (found.kind != Fault::kNone)
    check(driver().fill(fault, 0, sizeof found, stream), "clear memory");
  return found;
}

void Gpu::lead(Handle other_stream) {
  if (other_stream == stream) return;
  const std::lock_guard lock(lock_);
  check(driver().record_event(event_, stream), "record an event");
  check(driver().follow_event(other_stream, event_, 0), "order the consumer's stream");
}

Scratch::Scratch(Gpu& gpu, i64 count, size_t itemsize) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(size_t(count), itemsize, &bytes)) bytes = SIZE_MAX;
  if (bytes > 0) block_ = {gpu.scratch->allocate(bytes), Release{gpu.scratch, bytes}};
}

}  // namespace oarlock_cuda
