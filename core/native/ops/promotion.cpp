#include "ops/promotion.h"

#include "python/hooks.h"

namespace oarlock {
namespace {

constexpr size_t kCheckedCallsPerOp = 1024;

DType own_dtype(const Operand& operand) {
  return operand.scalar ? default_dtype(*operand.scalar) : operand.array.dtype;
}

[[noreturn]] void refuse_own_dtype(const Operand& operand) {
  std::string names;
  for (size_t i = 0; i < kDTypeCount; ++i) {
    if (operand.parameter->own_dtypes[i])
      names.append(names.empty() ? "" : " or ").append(kDTypes[i].name);
  }
  fail(ErrorKind::Type, operand.name(), " must be ", names, ", got ", operand.array.dtype);
}

bool stands_for_int64(DType dtype, const std::bitset<kDTypeCount>& allowed, const Call& call) {
  return allowed[code(DType::Int64)] && dtype == held_as(DType::Int64, *call.device);
}

DType promoted_dtype(const Call& call) {
  std::optional<DType> tensors;
  std::optional<Category> scalars;
  for (const Operand& operand : call.operands) {
    if (!operand.is_given()) continue;
    if (operand.parameter->keeps_dtype()) {
      const auto& allowed = operand.parameter->own_dtypes;
      const DType given = operand.array.dtype;
      if (!allowed[code(given)] && !stands_for_int64(given, allowed, call))
        refuse_own_dtype(operand);
    } else if (!operand.parameter->is_promoted()) {
      const Category wanted = category(kernel_dtype(call, operand));
      if (category(own_dtype(operand)) != wanted) {
        fail(ErrorKind::Type, operand.name(), " must have ",
             wanted == Category::Bool ? "dtype bool" : "an integer dtype", ", got ",
             own_dtype(operand));
      }
    } else if (operand.is_scalar()) {
      scalars = std::max(scalars, operand.scalar);
    } else {
      tensors = promote(tensors.value_or(operand.array.dtype), operand.array.dtype);
    }
  }
  if (tensors) return scalars ? promote_with_scalar(*tensors, *scalars) : *tensors;
  return scalars ? default_dtype(*scalars) : call.op.dtypes.without_operands;
}

DType at_least_float(DType dtype) {
  return category(dtype) < Category::Float ? default_dtype(Category::Float) : dtype;
}

DType computed_dtype(const DTypeRule& rule, DType promoted) {
  if (rule.cast == DTypeRule::Cast::IntegersToFloat) return at_least_float(promoted);
  return rule.cast == DTypeRule::Cast::ToBool ? DType::Bool : promoted;
}

DType result_dtype(const DTypeRule& rule, DTypeRule::Result result, DType dtype) {
  switch (result) {
    case DTypeRule::Result::Bool: return DType::Bool;
    case DTypeRule::Result::Index: return DType::Int64;
    case DTypeRule::Result::Float: return at_least_float(dtype);
    case DTypeRule::Result::Real:
      if (category(dtype) != Category::Complex) return dtype;
      return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
    case DTypeRule::Result::Complex: return promote(dtype, DType::Complex64);
    case DTypeRule::Result::Widened:
      if (category(dtype) > Category::Integer) return dtype;
      return is_unsigned(dtype) ? DType::UInt64 : DType::Int64;
    case DTypeRule::Result::Listed: return rule.listed[code(dtype)];
    default: return dtype;
  }
}

[[noreturn]] void refuse_dtype(const Call& call, bool was_requested) {
  std::string names = "dtype";
  if (!was_requested) {
    names.clear();
    for (const Parameter& parameter : call.op.parameters) {
      if (parameter.is_promoted()) names += (names.empty() ? "" : " and ") + parameter.name;
    }
  }
  fail(ErrorKind::Type, names, " must be ", call.op.dtypes.accepted_in_words, ", got ", call.dtype);
}

// Calls that have passed are remembered, so that a repeated one stays native.
void check_in_python(const Call& call) {
  const DTypeRule& rule = call.op.dtypes;
  std::string key;
  key.reserve(256);
  for (const Operand& operand : call.operands) {
    key += char(operand.is_given() ? code(operand.array.dtype) : kDTypeCount);
  }
  key += ';';
  append_attributes(key, call);
  if (rule.checked.count(key) > 0) return;
  apply_python(rule.check, python_dtypes(call), python_attributes(call, dtype_object));
  if (rule.checked.size() >= kCheckedCallsPerOp) rule.checked.clear();
  rule.checked.insert(std::move(key));
}

}  // namespace

std::optional<DType> unconverted_result(const DTypeRule& rule, DType dtype) {
  if (computed_dtype(rule, dtype) != dtype || !rule.accepted[code(dtype)]) return std::nullopt;
  return result_dtype(rule, rule.result, dtype);
}

void infer_dtypes(Call& call) {
  const DTypeRule& rule = call.op.dtypes;
  call.dtype = computed_dtype(rule, promoted_dtype(call));
  call.result_dtype = result_dtype(rule, rule.result, call.dtype);
  for (const DTypeRule::Result result : rule.results) {
    call.results.push_back({result_dtype(rule, result, call.dtype), {}});
  }

  bool was_requested = false;
  if (Attribute* attribute = call.find_attribute("dtype")) {
    if (!attribute->is_none()) call.result_dtype = attribute->dtype;
    was_requested = !attribute->is_none() && rule.result != DTypeRule::Result::Given;
    if (was_requested) call.dtype = attribute->dtype;
    attribute->kind = OARLOCK_ATTRIBUTE_DTYPE;
    attribute->dtype = call.result_dtype;
  }
  if (!rule.accepted[code(call.dtype)]) {
    if (!stands_for_int64(call.dtype, rule.accepted, call)) refuse_dtype(call, was_requested);
    call.dtype = DType::Int64;
  }
  if (rule.check) check_in_python(call);
}

void narrow_dtypes(Call& call) {
  for (const Operand& operand : call.operands) {
    if (call.dtype == DType::Int64 && operand.is_given() && operand.parameter->is_promoted() &&
        operand.array.dtype == DType::UInt32) {
      fail(ErrorKind::Type, operand.name(), " is uint32 and must become int64, which ",
           call.device->name, " lacks; convert it first");
    }
  }
  const auto narrow = [&](DType& dtype) { dtype = held_as(dtype, *call.device); };
  if (call.op.dtypes.accepted[code(DType::Int32)]) narrow(call.dtype);
  narrow(call.result_dtype);
  for (Result& result : call.results) narrow(result.dtype);
  for (Attribute& attribute : call.attributes) narrow(attribute.dtype);
}

void widen_results(Call& call) {
  const DTypeRule& rule = call.op.dtypes;
  for (size_t i = 0; i < call.results.size(); ++i) {
    call.results[i].dtype = result_dtype(rule, rule.results[i], call.dtype);
  }
  Attribute* attribute = call.find_attribute("dtype");
  const bool is_as_requested = attribute != nullptr && call.dtype == call.result_dtype;
  if (is_as_requested || call.result_dtype != DType::Int32) return;
  if (result_dtype(rule, rule.result, call.dtype) != DType::Int64) return;
  call.result_dtype = DType::Int64;
  if (attribute != nullptr) attribute->dtype = DType::Int64;
}

}  // namespace oarlock
