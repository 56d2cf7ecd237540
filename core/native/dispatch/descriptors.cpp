#include "dispatch/descriptors.h"

namespace oarlock {

Descriptors::Descriptors(const Call& call, const Array* results) : elements_(results->size()) {
  const size_t result_count = std::max<size_t>(call.results.size(), 1);
  tensors_.reserve(call.operands.size() + result_count);
  for (size_t i = 0; i < result_count; ++i) {
    const Array& result = results[i];
    tensors_.push_back({result.data, call.device->id, int32_t(result.rank()),
                        info(result.dtype).abi, result.shape.data(), result.strides.data(), 0});
    outputs_.push_back(&tensors_.back());
  }
  for (const Operand& operand : call.operands) {
    elements_ += operand.array.size();
    if (operand.is_given()) tensors_.push_back(operand.array.descriptor());
    inputs_.push_back(operand.is_given() ? &tensors_.back() : nullptr);
  }
  values_.reserve(call.attributes.size());
  for (const Attribute& attribute : call.attributes) {
    if (!attribute.parameter->reaches_kernels) continue;
    values_.push_back(
        {sizeof(OarlockAttribute), attribute.parameter->name.c_str(), attribute.kind,
         info(attribute.dtype).abi, attribute.integer, attribute.real, attribute.integers.data(),
         int64_t(attribute.integers.size() + attribute.utf8.size()), attribute.utf8.data()});
    attributes_.push_back(&values_.back());
  }
}

}  // namespace oarlock
