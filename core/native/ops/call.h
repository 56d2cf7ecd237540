// One call of an op, on its way from arguments to a kernel.
#pragma once

#include <optional>
#include <string_view>

#include "ops/op.h"
#include "runtime/kept.h"

namespace oarlock {

struct Operand {
  bool is_given() const { return bool(source); }
  bool is_scalar() const { return scalar.has_value(); }
  const char* name() const { return parameter->name.c_str(); }

  const Parameter* parameter = nullptr;
  py::object source;               // The Tensor or Python scalar. Null if omitted.
  std::optional<Category> scalar;  // Set for a scalar, whose array is 0-D and has no data yet.
  Array array;
  Kept* kept = nullptr;  // Set by a plan, for an operand that seldom changes.
};

struct Attribute {
  bool is_none() const { return kind == OARLOCK_ATTRIBUTE_NONE; }

  const Parameter* parameter = nullptr;
  int32_t kind = OARLOCK_ATTRIBUTE_NONE;
  DType dtype = DType::Float32;
  int64_t integer = 0;
  double real = 0;
  Dims integers;
  py::object string;
  std::string_view utf8;  // Owned by `string`, and followed by a zero byte.
};

struct Result {
  DType dtype;
  Dims shape;
};

struct Call {
  explicit Call(const Op& op) : op(op) {}

  Attribute* find_attribute(std::string_view name) {
    for (Attribute& attribute : attributes) {
      if (attribute.parameter->name == name) return &attribute;
    }
    return nullptr;
  }
  Attribute& attribute(std::string_view name) {
    Attribute* found = find_attribute(name);
    if (found == nullptr) fail(ErrorKind::Runtime, "its shape rule needs an attribute ", name);
    return *found;
  }
  // False if the op has no such attribute.
  bool flag(std::string_view name) {
    const Attribute* found = find_attribute(name);
    return found != nullptr && found->integer != 0;
  }
  Array& array(size_t operand) { return operands[operand].array; }
  const Dims& output_shape() const { return kernel_shape ? *kernel_shape : shape; }
  Result output() const { return {result_dtype, output_shape()}; }

  const Op& op;
  SmallVector<Operand, 3> operands;
  SmallVector<Attribute, 3> attributes;
  // Where it runs. The arrays of Python scalars stay on the host until a kernel needs them there.
  const Device* device = &host_device;
  DType dtype = DType::Float32;  // Of the promoted operands: it selects the kernel.
  DType result_dtype = DType::Float32;
  Dims shape;
  // The same elements as the kernel sees them, where the rule has reshaped the operands.
  std::optional<Dims> kernel_shape;
  // For an op with several results, in place of the three above. Otherwise empty.
  std::vector<Result> results;
  bool has_tracked_operand = false;
};

// A call's arguments as Python code takes them: operands by position and attributes by keyword.
using OperandToPython = py::object (*)(const Array&);
using DTypeToPython = py::handle (*)(DType);
py::tuple python_operands(const Call& call, OperandToPython convert);
// The dtypes in which a kernel gets the operands, which is after promotion.
py::tuple python_dtypes(const Call& call);
py::dict python_attributes(const Call& call, DTypeToPython convert);
// All of them by name: operands as they came, and attributes as the shape rule has left them.
py::dict python_arguments(const Call& call);

// Appends bytes that are equal for two calls of an op just if their attributes are.
void append_attributes(std::string& key, const Call& call);

}  // namespace oarlock
