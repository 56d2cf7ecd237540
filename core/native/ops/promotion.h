#pragma once

#include "ops/call.h"

namespace oarlock {

// Applies the op's DTypeRule: sets the call's two dtypes, and its `dtype` attribute to the
// result's.
void infer_dtypes(Call& call);
// The dtype of the one result, if the rule takes operands of this dtype as they are.
std::optional<DType> unconverted_result(const DTypeRule& rule, DType dtype);

// For a device with no int64: makes int32 of each int64 that `infer_dtypes` gave.
void narrow_dtypes(Call& call);
// Gives such a call the results that the host's kernel for its dtype has.
void widen_results(Call& call);

inline DType held_as(DType dtype, const Device& device) {
  return dtype == DType::Int64 && !device.has_int64 ? DType::Int32 : dtype;
}

// The dtype in which a kernel receives this operand.
inline DType kernel_dtype(const Call& call, const Operand& operand) {
  const Parameter& parameter = *operand.parameter;
  if (parameter.is_promoted()) return held_as(call.dtype, *call.device);
  if (parameter.keeps_dtype()) {
    const DType given = operand.array.dtype;
    return held_as(parameter.own_dtypes[code(given)] ? given : DType::Int64, *call.device);
  }
  if (parameter.kind == ParameterKind::Condition) return DType::Bool;
  return call.op.shape->takes_words ? DType::Int64 : held_as(DType::Int64, *call.device);
}

}  // namespace oarlock
