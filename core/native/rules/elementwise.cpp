// Rules under which each output element comes from the same position of each operand.
#include <cmath>

#include "dispatch/execute.h"
#include "python/scalars.h"
#include "python/tensor_object.h"
#include "rules/rules.h"

namespace oarlock {
namespace {

[[noreturn]] void refuse_shapes(const Call& call) {
  std::ostringstream shapes;
  const char* separator = "";
  for (const Operand& operand : call.operands) {
    if (!operand.is_given()) continue;
    shapes << std::exchange(separator, " and ") << operand.name() << " of shape "
           << operand.array.shape;
  }
  fail(ErrorKind::Value, "shapes must broadcast together, got ", shapes.str());
}

void infer_broadcast(Call& call) {
  call.shape = call.array(0).shape;
  for (size_t i = 1; i < call.operands.size(); ++i) {
    if (!broadcast_with(call.shape, call.array(i).shape)) refuse_shapes(call);
  }
}

// An int beyond the range of an integer tensor compares with each element as an infinity does.
void infer_comparison(Call& call) {
  infer_broadcast(call);
  if (category(call.dtype) != Category::Integer) return;
  if (call.operands[0].is_scalar() == call.operands[1].is_scalar()) return;
  Operand& scalar = call.operands[call.operands[0].is_scalar() ? 0 : 1];
  if (const int side = side_of_range(scalar.source, call.dtype); side != 0) {
    scalar.source = py::float_(side * HUGE_VAL);
    scalar.scalar = Category::Float;
    call.dtype = DType::Float32;
  }
}

void broadcast_operands(Call& call) {
  for (Operand& operand : call.operands) {
    if (operand.is_given()) operand.array.broadcast(call.shape);
  }
}

void infer_conversion(Call& call) {
  check_conversion(call.dtype, call.result_dtype);
  call.shape = call.array(0).shape;
}

py::object convert_if_needed(Call& call) {
  const bool keeps_dtype = call.dtype == call.result_dtype;
  if (&call.array(0).storage.device() != call.device) {
    call.array(0) = moved(call.array(0), *call.device);
    if (keeps_dtype) return make_tensor(std::move(call.array(0)));
  }
  if (keeps_dtype && !call.flag("copy")) return call.operands[0].source;
  return make_tensor(execute(call));
}

// The shape is an argument, and any operands are single values.
void infer_given_shape(Call& call) {
  call.shape = call.attribute("shape").integers;
  for (const Operand& operand : call.operands) {
    if (operand.array.rank() > 0) {
      fail(ErrorKind::Value, operand.name(), " must be a scalar or a 0-D tensor, got shape ",
           operand.array.shape);
    }
  }
}

py::object allocate_only(Call& call) {
  return make_tensor(Array::allocate(call.shape, call.result_dtype, *call.device));
}

}  // namespace

RuleTable elementwise_rules() {
  return {{"elementwise", {infer_broadcast, broadcast_operands, nullptr, true}},
          {"comparison", {infer_comparison, broadcast_operands, nullptr, true}},
          {"conversion", {infer_conversion, nullptr, convert_if_needed}},
          {"given_shape", {infer_given_shape, nullptr, nullptr, false, true}},
          {"uninitialised", {infer_given_shape, nullptr, allocate_only}}};
}

}  // namespace oarlock
