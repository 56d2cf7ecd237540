#include "dispatch/execute.h"

#include <chrono>

#include "dispatch/routes.h"
#include "python/hooks.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

Array internal_copy(const Array& source, const Array* destination = nullptr) {
  Call call = clone_call(source);
  return execute_internally(call, destination);
}

Array unfilled_output(const Call& call, const Array* destination) {
  return destination != nullptr ? *destination
                                : Array::allocate(call.output_shape(), call.result_dtype);
}

bool can_write_to(const Kernel& kernel, const Call& call, const Array& destination) {
  const bool in_place = (kernel.native.flags & OARLOCK_KERNEL_IN_PLACE) != 0;
  const bool is_strided_clone = kernel.is_strided() && call.op.object.is(hooks.clone);
  if (!is_strided_clone && !(in_place && destination.is_contiguous())) return false;
  return std::none_of(call.operands.begin(), call.operands.end(), [&](const Operand& operand) {
    return operand.is_given() && operand.array.may_overlap(destination) &&
           !(in_place && operand.array.has_same_elements(destination));
  });
}

Array run_kernel(const Kernel& kernel, Call& call, const Array* destination) {
  if (!kernel.is_strided()) {
    for (Operand& operand : call.operands) {
      if (!operand.array.is_contiguous()) operand.array = internal_copy(operand.array);
    }
  }
  if (!kernel.is_native()) return run_python_kernel(kernel, call, destination);
  if (destination != nullptr && !can_write_to(kernel, call, *destination)) {
    return internal_copy(run_kernel(kernel, call, nullptr), destination);
  }
  Array output = unfilled_output(call, destination);
  run_native_kernel(kernel, call, output);
  return output;
}

Array run_profiled(const Kernel& kernel, Call& call, const Array* destination) {
  const auto now = [] {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  };
  const int64_t start = now();
  Array output = run_kernel(kernel, call, destination);
  const int64_t end = now();
  call_python(hooks.record, call.op.object, py::cast(&kernel, py::return_value_policy::reference),
              py::int_(start), py::int_(end));
  return output;
}

Array run_decomposition(py::handle decomposition, const Call& call, const Array* destination) {
  const py::object result = apply_python(decomposition, python_operands(call, make_view),
                                         python_attributes(call, dtype_object));
  const Array& output = checked_array_of(result);
  if (output.shape != call.output_shape() || output.dtype != call.result_dtype) {
    fail(ErrorKind::Runtime, "its decomposition must give ", call.result_dtype, " of shape ",
         call.output_shape(), ", got ", output.dtype, " of shape ", output.shape);
  }
  const bool is_fresh = result.ref_count() == 1 && output.storage.is_unique() &&
                        output.is_contiguous() && !output.read_only;
  return is_fresh && destination == nullptr ? output : internal_copy(output, destination);
}

Call one_operand_call(py::handle op, const Array& source, DType result_dtype) {
  Call call(op_of(op));
  Operand& operand = call.operands.emplace_back();
  operand.parameter = call.op.parameters.data();
  operand.source = py::none();  // Given, though by no Python object.
  operand.array = source;
  call.device = source.storage.device();
  call.dtype = source.dtype;
  call.result_dtype = result_dtype;
  call.shape = source.shape;
  return call;
}

}  // namespace

Array execute(Call& call, const Array* destination) {
  if (element_count(call.shape) == 0) return unfilled_output(call, destination);
  const Scope scope = Scope::current();
  if (!scope.probe().is_none()) {
    call_python(scope.probe(), py::cast(call));
    return unfilled_output(call, destination);
  }
  const Kernel* kernel = find_routed_kernel(call, scope);
  if (kernel == nullptr) {
    const py::object chosen = call_python(hooks.choose, py::cast(call));
    if (!py::isinstance<Kernel>(chosen)) return run_decomposition(chosen, call, destination);
    kernel = chosen.cast<const Kernel*>();
  }
  return scope.is_profiled() ? run_profiled(*kernel, call, destination)
                             : run_kernel(*kernel, call, destination);
}

Array execute_internally(Call& call, const Array* destination) {
  if (element_count(call.shape) == 0) return unfilled_output(call, destination);
  return run_kernel(find_mover(call), call, destination);
}

Call clone_call(const Array& source) { return one_operand_call(hooks.clone, source, source.dtype); }

Call astype_call(const Array& source, DType dtype) {
  check_conversion(source.dtype, dtype);
  Call call = one_operand_call(hooks.astype, source, dtype);
  Attribute& attribute = call.attributes.emplace_back();
  attribute.parameter = &call.op.parameters[1];
  attribute.kind = OARLOCK_ATTRIBUTE_DTYPE;
  attribute.dtype = dtype;
  return call;
}

}  // namespace oarlock
