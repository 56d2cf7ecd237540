#include "ops/call.h"

#include "python/hooks.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

py::object to_python(const Attribute& attribute, DTypeToPython convert) {
  switch (attribute.kind) {
    case OARLOCK_ATTRIBUTE_BOOL: return py::bool_(attribute.integer != 0);
    case OARLOCK_ATTRIBUTE_INT: return py::int_(attribute.integer);
    case OARLOCK_ATTRIBUTE_FLOAT: return py::float_(attribute.real);
    case OARLOCK_ATTRIBUTE_INTS: return to_tuple(attribute.integers);
    case OARLOCK_ATTRIBUTE_DTYPE: return borrow(convert(attribute.dtype).ptr());
    case OARLOCK_ATTRIBUTE_STRING: return attribute.string;
    default: return py::none();
  }
}

// Calls `visit(parameter, value)` for each operand parameter. A list of tensors is one value.
template <class Convert, class Visit>
void for_each_operand(const Call& call, Convert convert, Visit visit) {
  const Operand* operand = call.operands.begin();
  for (const Parameter& parameter : call.op.parameters) {
    if (parameter.kind == ParameterKind::TensorList) {
      py::list items;
      for (; operand != call.operands.end() && operand->parameter == &parameter; ++operand) {
        items.append(convert(*operand));
      }
      visit(parameter, items);
    } else if (parameter.is_operand()) {
      visit(parameter, operand->is_given() ? convert(*operand) : py::none());
      ++operand;
    }
  }
}

template <class Convert>
py::tuple by_position(const Call& call, Convert convert) {
  py::list values;
  for_each_operand(call, convert,
                   [&](const Parameter& /*parameter*/, py::handle value) { values.append(value); });
  return values;
}

}  // namespace

py::tuple python_operands(const Call& call, OperandToPython convert) {
  return by_position(call, [&](const Operand& operand) { return convert(operand.array); });
}

py::tuple python_dtypes(const Call& call) {
  return by_position(call, [&](const Operand& operand) {
    const DType dtype = operand.parameter->is_promoted() ? call.dtype : operand.array.dtype;
    return borrow(dtype_object(dtype).ptr());
  });
}

py::dict python_arguments(const Call& call) {
  py::dict values;
  for_each_operand(
      call, [](const Operand& operand) { return operand.source; },
      [&](const Parameter& parameter, py::handle value) { values[parameter.labels[0]] = value; });
  for (const Attribute& attribute : call.attributes) {
    values[attribute.parameter->labels[0]] = to_python(attribute, dtype_object);
  }
  return values;
}

py::dict python_attributes(const Call& call, DTypeToPython convert) {
  py::dict values;
  for (const Attribute& attribute : call.attributes) {
    if (attribute.parameter->reaches_kernels) {
      values[attribute.parameter->labels[0]] = to_python(attribute, convert);
    }
  }
  return values;
}

void append_attributes(std::string& key, const Call& call) {
  const auto add = [&](const auto& value) {
    key.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  for (const Attribute& attribute : call.attributes) {
    add(attribute.kind);
    add(attribute.dtype);
    add(attribute.integer);
    add(attribute.real);
    add(attribute.integers.size() + attribute.utf8.size());
    for (const int64_t integer : attribute.integers) add(integer);
    if (attribute.string) key.append(attribute.utf8);
  }
}

}  // namespace oarlock
