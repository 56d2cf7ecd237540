#include "dispatch/dispatcher.h"

#include "dispatch/execute.h"
#include "dispatch/routes.h"
#include "dispatch/small_calls.h"
#include "dispatch/transfer.h"
#include "ops/promotion.h"
#include "python/places.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

[[gnu::noinline]] py::object several_results_of(Call& call) {
  for (const Result& result : call.results) check_shape(result.shape, itemsize(result.dtype));
  prepare_operands(call);
  py::list tensors;
  for (Array& output : execute_for_several(call)) tensors.append(make_tensor(std::move(output)));
  return apply_python(call.op.results_type, py::tuple(tensors), py::dict());
}

py::object tracked_result_of(Call& call) {
  const py::dict arguments = python_arguments(call);
  py::object result = result_of(call);
  if (!result.is(call.operands[0].source))
    call_python(hooks.track_op, call.op.object, arguments, result);
  return result;
}

// A composed function gets its arguments as they came, once their types have been checked.
py::object call_body(const Op& op, const Arguments& arguments) {
  Call call(op);
  read_arguments(call, arguments);
  const py::dict read = python_arguments(call);
  py::tuple positional(op.positional_count);
  py::dict keywords;
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    const Parameter& parameter = op.parameters[i];
    const py::object value =
        parameter.is_operand() ? read[parameter.labels[0]] : borrow(arguments.values[i]);
    if (i < op.positional_count) {
      positional[i] = value;
    } else {
      keywords[parameter.labels[0]] = value;
    }
  }
  const PlacedOn placed(*call.device);
  return apply_python(op.body, positional, keywords);
}

py::object record(const Op& op, const Arguments& arguments) {
  return call_python(hooks.record_call, op.object, arguments.as_list());
}

py::object compose(const Op& op, const Arguments& arguments) {
  return is_recording() ? record(op, arguments) : call_body(op, arguments);
}

}  // namespace

void infer_for_any_place(Call& call, const Arguments& arguments) {
  read_arguments(call, arguments);
  infer_dtypes(call);
  call.op.shape->infer(call);
}

void infer(Call& call, const Arguments& arguments) {
  infer_for_any_place(call, arguments);
  if (!call.device->has_int64) narrow_dtypes(call);
}

void prepare_operands(Call& call) {
  for (Operand& operand : call.operands) {
    if (!operand.is_given()) continue;
    const DType dtype = kernel_dtype(call, operand);
    if (operand.is_scalar()) {
      operand.array = array_from_scalar(operand.source, dtype, operand.name());
      continue;
    }
    if (&operand.array.storage.device() != call.device) {  // The `device` argument asks for it.
      operand.array = moved(operand.array, *call.device);
    }
    if (operand.array.dtype != dtype) {
      // Conversion from float64 saturates, so a huge index cannot wrap to a valid negative one.
      const DType given = operand.array.dtype;
      if (!operand.parameter->is_promoted() && is_unsigned(given) &&
          itemsize(given) >= itemsize(dtype)) {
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

py::object result_of(Call& call) {
  if (!call.results.empty()) return several_results_of(call);
  check_shape(call.shape, itemsize(call.result_dtype));
  if (call.op.shape->answer != nullptr) {
    py::object result = call.op.shape->answer(call);
    return call.operands.empty() ? result : rooted_in(call.operands[0].source, std::move(result));
  }
  prepare_operands(call);
  return make_tensor(compute(call));
}

py::object dispatch(const Op& op, const Arguments& arguments) {
  if (op.shortcut != nullptr &&
      std::count(arguments.values.begin(), arguments.values.end(), Py_None) == 0) {
    return dispatch(*op.shortcut, arguments);
  }
  if (op.body) {
    const py::object plain = without_numpy_numbers(op, arguments);
    return plain ? compose(op, Arguments(op, py::tuple(plain))) : compose(op, arguments);
  }
  if (is_recording()) return record(op, arguments);
  if (py::object result = try_small_call(op, arguments)) return result;
  Call call(op);
  infer(call, arguments);
  return call.has_tracked_operand && gradients_enabled() ? tracked_result_of(call)
                                                         : result_of(call);
}

py::object dispatch_from_python(const Op& op, const Arguments& arguments) {
  if (hooks.mixes_precision && value_of(hooks.runs_eagerly).ptr() == Py_False) {
    const py::object policy = value_of(hooks.precision);
    if (!policy.is_none()) return call_python(policy, op.object, arguments.as_list());
  }
  return dispatch(op, arguments);
}

void dispatch_in_place(const Op& op, const Arguments& arguments) {
  if (is_tracing()) fail(ErrorKind::Runtime, "this write cannot be traced");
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
  if (call.has_tracked_operand && gradients_enabled()) {
    call_python(hooks.track_in_place, op.object, call.operands[0].source, call.operands[1].source);
    return;
  }
  prepare_operands(call);
  if (call.result_dtype == target.dtype && !call.kernel_shape) {
    execute(call, &target);
    target.storage.note_write();
  } else {
    write(target, compute(call));
  }
}

bool try_in_place(const InPlaceCalls& calls, const std::string& backend) {
  const DispatchState state = DispatchState::current();
  if (state.is_profiled() && calls.size() > 1) return false;
  std::vector<Call> ready;
  ready.reserve(calls.size());
  for (const auto& [op, values] : calls) {
    Call& call = ready.emplace_back(*op);
    infer(call, Arguments(*op, values));
    const Array target = call.array(0);
    if (target.read_only || call.shape != target.shape || call.result_dtype != target.dtype)
      return false;
    prepare_operands(call);
    const Kernel* kernel = find_routed_kernel(call, state);
    if (kernel == nullptr || kernel->runs_on_host != call.device->is_host() || call.kernel_shape ||
        !(backend.empty() || kernel->backend == backend) || !can_write_to(*kernel, call, target)) {
      return false;
    }
  }
  for (Call& call : ready) {
    own(guarded(call.op.name.c_str(), [&] {
      const Array target = call.array(0);
      execute(call, &target);
      target.storage.note_write();
      return py::none();
    }));
  }
  return true;
}

}  // namespace oarlock
