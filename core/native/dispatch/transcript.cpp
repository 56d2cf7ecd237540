#include "dispatch/transcript.h"

namespace oarlock {
namespace {

constexpr size_t kMostSteps = 16384;  // A loop could go on for ever.

}  // namespace

Transcript::Transcript(const Device& device) : device_(device) {
  open_ = this;
  Storage::on_device_allocation = note_allocation;
}

void Transcript::close() {
  if (open_ != this) return;
  open_ = nullptr;
  Storage::on_device_allocation = nullptr;
}

// Another thread's storage may have the identity of a dead one of ours.
void Transcript::note_allocation(const Storage& storage, char* data, size_t bytes) {
  open_->positions_.erase(storage.identity());
  Transcript* const own = current();
  if (own == nullptr || own->is_spoilt_) return;
  own->blocks.push_back({data, bytes, true, Storage()});
  own->positions_[storage.identity()] = own->blocks.size() - 1;
}

size_t Transcript::block_of(const Storage& storage) {
  const auto [entry, is_added] = positions_.try_emplace(storage.identity(), blocks.size());
  if (is_added) blocks.push_back({nullptr, 0, false, storage});
  return entry->second;
}

// The host computes from lengths and weights alone, unless it downloads something.
void Transcript::note_call(const Kernel& kernel, const Call& call, const Array* outputs) {
  if (call.device->is_host()) return;
  is_spoilt_ |= call.device != &device_ || !kernel.is_replayable() || steps.size() == kMostSteps;
  if (is_spoilt_) return;
  const size_t count = std::max<size_t>(call.results.size(), 1);
  steps.push_back({&kernel, call, {outputs, outputs + count}, {}});
  Step& step = steps.back();
  for (Operand& operand : step.call.operands) {
    if (operand.is_given()) operand.source = py::none();
    if (operand.kept != nullptr) kept.push_back(operand.kept->shared_from_this());
  }
  step.for_each_array([&](Array& array) {
    step.blocks.push_back(block_of(std::exchange(array.storage, Storage())));
    Block& block = blocks[step.blocks.back()];
    block.is_written |= step.blocks.size() <= count;
    block.last_step = steps.size() - 1;
    block.first_step = std::min(block.first_step, block.last_step);
  });
}

void Transcript::note_transfer(const Storage& target) {
  is_spoilt_ |= &target.device() != &device_;
  if (!is_spoilt_) blocks[block_of(target)].held = target;
}

}  // namespace oarlock
