// The ops that the backend offers, and what each call of one gets.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "launch/function.h"
#include "launch/tensors.h"

namespace oarlock_cuda {

// Requires the op to have such an attribute.
inline const OarlockAttribute& attribute_of(const OarlockCall& call, const char* name) {
  const OarlockAttribute* const* item = call.attributes;
  while (std::strcmp((*item)->name, name) != 0) ++item;
  return **item;
}

// One call, with its device's context current.
struct Job {
  const OarlockTensor& input(int position) const { return *call.inputs[position]; }
  // Null if it was omitted.
  const OarlockTensor* optional(int position) const { return call.inputs[position]; }
  const void* optional_data(int position) const {
    return optional(position) != nullptr ? input(position).data : nullptr;
  }
  const OarlockTensor& output() const { return *call.outputs[0]; }
  const OarlockAttribute& attribute(const char* name) const { return attribute_of(call, name); }

  const OarlockCall& call;
  Gpu& gpu;
  Alarm alarm;
};

class Table {
 public:
  using Run = std::function<void(const Job&)>;
  using Decline = const char* (*)(const OarlockCall*);

  // Added to the ABI's flags for an op whose kernels may record a fault.
  static constexpr uint32_t kMayFault = 1U << 31;

  // Adds `make(dtype)`, which gives a Run, for each dtype of a set. A Run may be captured: it only
  // queues work on its GPU's stream, never waits, and takes its working memory as Scratch.
  template <class Make>
  void add(const char* op, unsigned dtypes, uint32_t flags, Make make, Decline decline = nullptr) {
    for (const DType& dtype : kDTypes) {
      if ((dtype.kind & dtypes) != 0) add_one(op, dtype, flags, make(dtype), decline);
    }
  }

  void add_one(const char* op, const DType& dtype, uint32_t flags, Run run,
               Decline decline = nullptr);

  const std::vector<OarlockKernel>& kernels() const { return kernels_; }
  [[noreturn]] void raise(const Fault& fault) const;

 private:
  struct Entry {
    Run run;
    u64 number;
    bool may_fault;
  };

  static int32_t run_entry(const OarlockCall* call);

  std::deque<Entry> entries_;
  std::vector<OarlockKernel> kernels_;
};

}  // namespace oarlock_cuda
