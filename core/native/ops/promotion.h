#pragma once

#include "ops/call.h"

namespace oarlock {

// Applies the op's DTypeRule: sets the call's two dtypes, and its `dtype` attribute to the
// result's.
void infer_dtypes(Call& call);
// The dtype of the one result, if the rule takes operands of this dtype as they are.
std::optional<DType> unconverted_result(const DTypeRule& rule, DType dtype);

// The dtype in which a kernel receives this operand.
inline DType kernel_dtype(const Call& call, const Operand& operand) {
  if (operand.parameter->is_promoted()) return call.dtype;
  if (operand.parameter->keeps_dtype()) return operand.array.dtype;
  return operand.parameter->kind == ParameterKind::Condition ? DType::Bool : DType::Int64;
}

}  // namespace oarlock
