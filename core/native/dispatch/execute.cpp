#include "dispatch/execute.h"

#include <chrono>

#include "dispatch/guard.h"
#include "dispatch/mirror.h"
#include "dispatch/routes.h"
#include "python/places.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

Array run_through_host(const Kernel& kernel, const Call& call, const Array* destination);

Array internal_copy(const Array& source, const Array* destination = nullptr) {
  Call call = clone_call(source);
  return execute_internally(call, destination);
}

Array unfilled_output(const Call& call, const Array* destination) {
  return destination != nullptr
             ? *destination
             : Array::allocate(call.output_shape(), call.result_dtype, *call.device);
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

// Takes the tensor that Python code made as the call's output.
Array adopt_result(const py::object& result, const std::string& maker, const Call& call,
                   const Array* destination) {
  const Array& output = checked_array_of(result);
  if (output.shape != call.output_shape() || output.dtype != call.result_dtype) {
    fail(ErrorKind::Runtime, maker, " must give ", call.result_dtype, " of shape ",
         call.output_shape(), ", got ", output.dtype, " of shape ", output.shape);
  }
  if (&output.storage.device() != call.device) {
    fail(ErrorKind::Runtime, maker, " must give a tensor on ", call.device->name, ", got one on ",
         output.storage.device().name);
  }
  const bool is_fresh = result.ref_count() == 1 && output.storage.is_unique() &&
                        output.is_contiguous() && !output.read_only;
  if (is_fresh && destination == nullptr) return output;
  if (!call.op.object.is(hooks.clone)) return internal_copy(output, destination);
  Call copy = clone_call(output);  // The device's own `clone` is what has just run.
  return run_through_host(find_host_mover(copy), copy, destination);
}

void upload_scalars(Call& call) {
  for (Operand& operand : call.operands) {
    if (operand.is_given() && &operand.array.storage.device() != call.device) {
      operand.array = mirror(operand.array, *call.device);
    }
  }
}

Array run_kernel(const Kernel& kernel, Call& call, const Array* destination) {
  if (!call.device->is_host()) {
    if (kernel.runs_on_host) return run_through_host(kernel, call, destination);
    const auto is_contiguous = [](const Operand& operand) { return operand.array.is_contiguous(); };
    const bool takes_layouts =
        kernel.is_strided() ||
        std::all_of(call.operands.begin(), call.operands.end(), is_contiguous);
    if (!kernel.takes_host_scalars() || !takes_layouts) upload_scalars(call);
  }
  if (!kernel.is_strided()) {
    for (Operand& operand : call.operands) {
      if (!operand.array.is_contiguous()) operand.array = internal_copy(operand.array);
    }
  }
  if (!kernel.is_native()) {
    if (kernel.runs_on_host) return run_python_kernel(kernel, call, destination);
    return adopt_result(run_python_device_kernel(kernel, call), "the " + kernel.backend + " kernel",
                        call, destination);
  }
  if (destination != nullptr && !can_write_to(kernel, call, *destination)) {
    return internal_copy(run_kernel(kernel, call, nullptr), destination);
  }
  if (outputs_are_guarded && destination == nullptr) return run_guarded(kernel, call);
  Array output = unfilled_output(call, destination);
  run_native_kernel(kernel, call, output);
  return output;
}

Array run_through_host(const Kernel& kernel, const Call& call, const Array* destination) {
  // A device's `clone` is not asked to pack what the host is to clone for it.
  const bool is_clone = call.op.object.is(hooks.clone);
  Call on_host = call;
  on_host.device = &host_device;
  for (Operand& operand : on_host.operands) {
    if (!operand.is_given() || operand.array.storage.device().is_host()) continue;
    const bool keeps_strides = is_clone || operand.array.repeats_elements();
    operand.array = (keeps_strides ? mirror : moved)(operand.array, host_device);
  }
  if (destination == nullptr || !is_clone) {
    const Array output = mirror(run_kernel(kernel, on_host, nullptr), *call.device);
    return destination == nullptr ? output : internal_copy(output, destination);
  }
  const Array patched = mirror(*destination, host_device);
  run_kernel(kernel, on_host, &patched);
  mirror_back(*destination, patched);
  return *destination;
}

Array run_profiled(const Kernel& kernel, Call& call, const Array* destination) {
  const auto now = [] {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  };
  const auto finish = [&] {
    if (call.device->is_host()) return;
    const WithoutGil released;
    call.device->drain();
  };
  finish();
  const int64_t start = now();
  Array output = run_kernel(kernel, call, destination);
  finish();
  const int64_t end = now();
  call_python(hooks.record, call.op.object, py::cast(&kernel, py::return_value_policy::reference),
              place_object(*call.device), py::int_(start), py::int_(end));
  return output;
}

Array run_decomposition(py::handle decomposition, const Call& call, const Array* destination) {
  const PlacedOn placed(*call.device);
  const py::object result = apply_python(decomposition, python_operands(call, make_view),
                                         python_attributes(call, dtype_object));
  return adopt_result(result, "its decomposition", call, destination);
}

Call one_operand_call(py::handle op, const Array& source, DType result_dtype) {
  Call call(op_of(op));
  Operand& operand = call.operands.emplace_back();
  operand.parameter = call.op.parameters.data();
  operand.source = py::none();  // Given, though by no Python object.
  operand.array = source;
  call.device = &source.storage.device();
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
    upload_scalars(call);
    call_python(scope.probe(), py::cast(call));
    return unfilled_output(call, destination);
  }
  const Kernel* kernel = find_routed_kernel(call, scope);
  if (kernel == nullptr) {
    upload_scalars(call);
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

Array moved(const Array& source, const Device& device) {
  if (&source.storage.device() == &device) return source;
  if (source.is_contiguous()) {
    Array packed = source;
    packed.strides = contiguous_strides(source.shape);
    return mirror(packed, device);
  }
  const bool packs_itself =
      source.storage.device().is_host() || !find_mover(clone_call(source)).runs_on_host;
  return moved(internal_copy(packs_itself ? source : mirror(source, host_device)), device);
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
