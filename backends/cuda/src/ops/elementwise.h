// The formulas of the elementwise ops, for programs of them.
#pragma once

#include <optional>
#include <string_view>

#include "launch/map.h"

namespace oarlock_cuda {

// `is_variant` is the op's bool attribute, if it has one. The formula's inputs are the op's
// operands, and then its float attributes. Empty if the op has no kernel for that dtype.
std::optional<Formula> formula_of(std::string_view op, const DType& dtype, bool is_variant = false);
// That of `astype`.
Formula conversion_formula(const DType& from, const DType& to);
// The op that `clip` comes to, on those of its operands that are given.
const char* op_for_clip(bool has_low, bool has_high);

}  // namespace oarlock_cuda
