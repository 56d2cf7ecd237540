#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "arguments.h"
#include "runtime/memory.h"

namespace oarlock_cuda {

inline constexpr int kMostGpus = 32;

// A device that is in use. Never destroyed: the driver may be gone before our destructors run.
struct Gpu {
  // Throws a ValueError if there is no such device, or it cannot be used just now.
  static Gpu& open(int index);
  // Requires it to be open.
  static Gpu& at(int index);
  // The name of each device, separated by commas.
  static std::string names();

  // Gives the fault that kernels have recorded since the last call, if any. It waits for them.
  Fault take_fault();
  // Makes another stream wait for what has been queued on ours.
  void lead(Handle other_stream);
  // Waits for all work in the context, other libraries' included.
  void synchronize();
  // This device, or its twin if that has the stream.
  Gpu& with_stream(Handle wanted) { return wanted == stream ? *this : *twin; }

  int index = 0;
  int architecture = 0;  // 90 for sm_90.
  int multiprocessors = 0;
  // The primary context, which other libraries share. The stream is a blocking one, so its work is
  // also in order with theirs on the default stream.
  Handle context = nullptr;
  Handle stream = nullptr;
  std::shared_ptr<Memory> memory;
  Allocator* scratch = nullptr;
  Fault* fault = nullptr;
  std::atomic<bool> may_have_fault{false};  // Set after each launch that could record one.
  // The same device for the kernels of a capture, with a stream and scratch memory of its own. So
  // other threads, and other libraries on the default stream, go on meanwhile.
  std::unique_ptr<Gpu> twin;
  std::mutex capture_lock;

 private:
  void start();
  void start_twin();

  std::mutex lock_;
  Handle event_ = nullptr;
};

// Makes a device's context current for as long as it lives.
class Entered {
 public:
  explicit Entered(const Gpu& gpu) : driver_(driver()) {
    Handle current = nullptr;
    driver_.current_context(&current);
    has_pushed_ = current != gpu.context;
    if (has_pushed_) check(driver_.push_context(gpu.context), "select a device");
  }
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;
  ~Entered() {
    Handle popped = nullptr;
    if (has_pushed_) driver_.pop_context(&popped);
  }

 private:
  const Driver& driver_;
  bool has_pushed_;
};

// Device memory for the length of an op. Queued kernels may go on using it afterwards.
class Scratch {
 public:
  Scratch() = default;
  Scratch(Gpu& gpu, i64 count, size_t itemsize);

  void* data() const { return block_.get(); }

 private:
  struct Release {
    void operator()(void* data) const { memory->free(data, bytes); }
    Allocator* memory;
    size_t bytes;
  };
  std::unique_ptr<void, Release> block_{nullptr, Release{nullptr, 0}};
};

}  // namespace oarlock_cuda
