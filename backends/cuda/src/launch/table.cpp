#include "launch/table.h"

namespace oarlock_cuda {

void Table::add_one(const char* op, const DType& dtype, uint32_t flags, Run run, Decline decline) {
  entries_.push_back({std::move(run), entries_.size(), (flags & kMayFault) != 0});
  kernels_.push_back({sizeof(OarlockKernel), op, dtype.name,
                      (flags & ~kMayFault) | OARLOCK_KERNEL_REPLAYABLE, run_entry, decline,
                      &entries_.back()});
}

int32_t Table::run_entry(const OarlockCall* call) {
  const auto& entry = *static_cast<const Entry*>(call->user_data);
  return reporting(
      [&] {
        Gpu& gpu = Gpu::at(call->outputs[0]->device.index).with_stream(call->stream);
        const Entered entered(gpu);
        entry.run({*call, gpu, {gpu.fault, entry.number}});
        if (entry.may_fault) gpu.may_have_fault = true;
      },
      [&](int32_t status, const char* message) { return call->host->fail(call, status, message); });
}

void Table::raise(const Fault& fault) const {
  const std::string start =
      std::string("an earlier ") + kernels_.at(fault.op).op + " failed on the GPU: ";
  if (fault.kind == Fault::kBadIndex) {
    throw Failure(OARLOCK_INDEX_ERROR, start + "index " + std::to_string(fault.index) +
                                           " is out of range for an axis of length " +
                                           std::to_string(fault.length));
  }
  if (fault.kind == Fault::kZeroDivisor) {
    throw Failure(OARLOCK_ZERO_DIVISION_ERROR, start + "y must hold no integer zero");
  }
  throw Failure(OARLOCK_VALUE_ERROR,
                start + "y must not be negative for integers; convert x to a float dtype");
}

}  // namespace oarlock_cuda
