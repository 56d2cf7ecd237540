// A call's arguments as the structs of oarlock.h.
#pragma once

#include "ops/call.h"

namespace oarlock {

// It points into the call and the results, which must not change but for their addresses.
class Descriptors {
 public:
  Descriptors(const Call& call, const Array* results);
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors() = default;

  // Takes the call's addresses as they are now, and a new one for the first result.
  void readdress(const Call& call, void* result) {
    tensors_[0].data = result;
    OarlockTensor* next = &tensors_[outputs_.size()];
    for (const Operand& operand : call.operands) {
      if (operand.is_given()) (next++)->data = operand.array.data;
    }
  }

  void hide_data() {
    for (OarlockTensor& tensor : tensors_) tensor.data = nullptr;
  }

  void give_to(OarlockCall& frame) const {
    frame.inputs = inputs_.data();
    frame.outputs = outputs_.data();
    frame.attributes = attributes_.data();
    frame.num_inputs = int32_t(inputs_.size());
    frame.num_outputs = int32_t(outputs_.size());
    frame.num_attributes = int32_t(attributes_.size());
  }

  // Of the operands and the first result.
  uint64_t elements() const { return elements_; }

 private:
  uint64_t elements_;
  SmallVector<OarlockTensor, 5> tensors_;
  SmallVector<const OarlockTensor*, 4> inputs_;
  SmallVector<const OarlockTensor*, 3> outputs_;
  SmallVector<const OarlockAttribute*, 4> attributes_;
  SmallVector<OarlockAttribute, 4> values_;
};

}  // namespace oarlock
