#include "dispatch/dispatcher.h"

#include "dispatch/execute.h"
#include "dispatch/transfer.h"
#include "ops/promotion.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

void infer(Call& call, const Arguments& arguments) {
  read_arguments(call, arguments);
  infer_dtypes(call);
  call.op.shape->infer(call);
  check_shape(call.shape, itemsize(call.result_dtype));
}

void prepare_operands(Call& call) {
  for (Operand& operand : call.operands) {
    if (!operand.is_given()) continue;
    const DType dtype = kernel_dtype(call, operand);
    if (operand.is_scalar()) {
      operand.array = array_from_scalar(operand.source, dtype, operand.name());
    } else if (operand.array.dtype != dtype) {
      // Conversion from float64 saturates, so a huge index cannot wrap to a valid negative one.
      if (operand.array.dtype == DType::UInt64 && !operand.parameter->is_promoted()) {
        operand.array = converted(operand.array, DType::Float64);
      }
      operand.array = converted(operand.array, dtype);
    }
  }
  if (call.op.shape->arrange != nullptr) call.op.shape->arrange(call);
}

Array compute(Call& call) {
  Array result = execute(call);
  if (call.kernel_shape) result.try_reshape(call.shape);
  return result;
}

// A composed function gets its arguments as they came, once their types have been checked.
py::object call_body(const Op& op, const Arguments& arguments) {
  Call call(op);
  read_arguments(call, arguments);
  py::tuple positional(op.positional_count);
  py::dict keywords;
  const Operand* operand = call.operands.begin();
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    const Parameter& parameter = op.parameters[i];
    py::object value = borrow(arguments.values[i]);
    for (; operand != call.operands.end() && operand->parameter == &parameter; ++operand) {
      if (operand->is_given() && parameter.kind != ParameterKind::TensorList)
        value = operand->source;
    }
    if (i < op.positional_count) {
      positional[i] = value;
    } else {
      keywords[parameter.labels[0]] = value;
    }
  }
  return apply_python(op.body, positional, keywords);
}

}  // namespace

py::object dispatch(const Op& op, const Arguments& arguments) {
  if (op.body) return call_body(op, arguments);
  Call call(op);
  infer(call, arguments);
  if (op.shape->answer != nullptr) return op.shape->answer(call);
  prepare_operands(call);
  return make_tensor(compute(call));
}

void dispatch_in_place(const Op& op, const Arguments& arguments) {
  Call call(op);
  infer(call, arguments);
  const Array target = call.array(0);
  check_writable(target);
  if (call.shape != target.shape) {
    fail(ErrorKind::Value, "in place, the result must keep shape ", target.shape, ", got ",
         call.shape);
  }
  if (category(call.result_dtype) != category(target.dtype)) {
    fail(ErrorKind::Type, "in place, the result must be of the same kind as ", target.dtype,
         ", got ", call.result_dtype, "; assign it to a name instead");
  }
  prepare_operands(call);
  if (call.result_dtype == target.dtype && !call.kernel_shape) {
    execute(call, &target);
  } else {
    write(target, compute(call));
  }
}

}  // namespace oarlock
