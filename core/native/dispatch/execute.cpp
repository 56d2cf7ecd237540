#include "dispatch/execute.h"

#include <chrono>
#include <cstring>

#include "dispatch/bool_bytes.h"
#include "dispatch/guard.h"
#include "dispatch/mirror.h"
#include "dispatch/routes.h"
#include "dispatch/thin_gathers.h"
#include "ops/promotion.h"
#include "python/places.h"
#include "python/tensor_object.h"
#include "runtime/sealed.h"

namespace oarlock {
namespace {

constexpr const char* kDecomposition = "its decomposition";
// Up to this many bytes, finding the kernel that copies takes longer than the copy.
constexpr int64_t kMostPlainlyCopied = 16 << 10;

Array unfilled_output(const Call& call, const Array* destination) {
  return destination != nullptr
             ? *destination
             : Array::allocate(call.output_shape(), call.result_dtype, *call.device);
}

std::vector<Array> unfilled_outputs(const Call& call) {
  std::vector<Array> outputs;
  outputs.reserve(call.results.size());
  for (const Result& result : call.results) {
    outputs.push_back(Array::allocate(result.shape, result.dtype, *call.device));
  }
  return outputs;
}

// Takes the tensor that Python code made as an output of the call.
Array adopt_result(const py::object& result, const std::string& maker, const Call& call,
                   const Result& wanted, const Array* destination) {
  const Array& output = checked_array_of(result);
  if (output.shape != wanted.shape || output.dtype != wanted.dtype) {
    fail(ErrorKind::Runtime, maker, " must give ", wanted.dtype, " of shape ", wanted.shape,
         ", got ", output.dtype, " of shape ", output.shape);
  }
  if (&output.storage.device() != call.device) {
    fail(ErrorKind::Runtime, maker, " must give a tensor on ", call.device->name, ", got one on ",
         output.storage.device().name);
  }
  const bool is_fresh = result.ref_count() == 1 && output.storage.is_unique() &&
                        output.is_contiguous() && !output.read_only;
  if (is_fresh && destination == nullptr) return output;
  return internal_copy(output, destination);
}

void upload_scalars(Call& call) {
  for (Operand& operand : call.operands) {
    if (operand.is_given() && &operand.array.storage.device() != call.device) {
      operand.array = mirror(operand.array, *call.device);
    }
  }
}

// Brings the operands to the place and the layout that the kernel takes.
[[gnu::always_inline]] inline void suit_operands(const Kernel& kernel, Call& call) {
  if (!call.device->is_host()) {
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
}

Array normalised_on_device(const Array& bools) {
  Array bytes = bools;
  bytes.dtype = DType::UInt8;
  Call call = astype_call(bytes, DType::Bool);
  if (!find_mover(call).runs_on_host) return execute_internally(call);
  return mirror(normalised_bools(mirror(bools, host_device)), bools.storage.device());
}

bool needs_normalised_bools(const Kernel& kernel, const Call& call) {
  const auto is_shared = [](const Operand& operand) { return is_shared_bool(operand.array); };
  return std::any_of(call.operands.begin(), call.operands.end(), is_shared) &&
         !kernel.takes_bool_bytes();
}

// A copy, since a plan keeps its calls for later runs.
[[gnu::noinline]] Call with_normalised_bools(const Call& given) {
  Call call = given;
  for (Operand& operand : call.operands) {
    Array& array = operand.array;
    if (!is_shared_bool(array)) continue;
    const bool is_on_host = array.storage.device().is_host();
    array = is_on_host ? normalised_bools(array) : normalised_on_device(array);
  }
  return call;
}

py::object returned_by(const Kernel& kernel, const Call& call) {
  return needs_normalised_bools(kernel, call)
             ? run_python_kernel(kernel, with_normalised_bools(call))
             : run_python_kernel(kernel, call);
}

bool leaves_device(const Kernel& kernel, const Call& call) {
  return !call.device->is_host() && kernel.runs_on_host;
}

Call moved_to_host(const Call& call) {
  // A device's `clone` is not asked to pack what the host is to clone for it.
  const bool is_clone = call.op.object.is(hooks.clone);
  Call on_host = call;
  on_host.device = &host_device;
  for (Operand& operand : on_host.operands) {
    if (!operand.is_given() || operand.array.storage.device().is_host()) continue;
    const bool keeps_strides = is_clone || operand.array.repeats_elements();
    operand.array = (keeps_strides ? mirror : moved)(operand.array, host_device);
  }
  if (call.device->has_int64) return on_host;
  widen_results(on_host);
  for (Operand& operand : on_host.operands) {
    if (!operand.is_given() || operand.array.dtype == kernel_dtype(on_host, operand)) continue;
    Call widening = astype_call(operand.array, DType::Int64);
    operand.array = execute_internally(widening);
  }
  return on_host;
}

// Requires contiguous int64 on the host.
Array narrowed_for(const Array& source, const Device& device) {
  Array narrow = Array::allocate(source.shape, DType::Int32);
  const auto* values = reinterpret_cast<const int64_t*>(source.data);
  for (int64_t i = 0, count = source.size(); i < count; ++i) {
    if (values[i] != int32_t(values[i])) {
      fail(ErrorKind::Overflow, device.name, " holds int64 as int32, which cannot hold ",
           values[i]);
    }
    reinterpret_cast<int32_t*>(narrow.data)[i] = int32_t(values[i]);
  }
  return narrow;
}

// Takes what a Python kernel returned for one output.
Array adopt_from_kernel(const py::object& result, const Kernel& kernel, const Call& call,
                        const Result& wanted, const Array* destination) {
  if (kernel.runs_on_host) return adopt_ndarray(result, kernel, wanted, destination);
  if (!is_tensor(result)) {
    fail(ErrorKind::Type, "the ", kernel.backend, " kernel must return a Tensor, got ",
         describe(result));
  }
  return adopt_result(result, "the " + kernel.backend + " kernel", call, wanted, destination);
}

// Calls `adopt(item, wanted)` for each of several results that Python code returned.
template <class Adopt>
std::vector<Array> adopt_each(py::object returned, const std::string& maker, const Call& call,
                              Adopt adopt) {
  if (!PyTuple_Check(returned.ptr()) || py::len(returned) != call.results.size()) {
    fail(ErrorKind::Type, maker, " must return a tuple of ", call.results.size(), " results, got ",
         describe(returned));
  }
  std::vector<py::object> items;
  for (const py::handle item : returned) items.push_back(borrow(item.ptr()));
  returned = py::object();  // An item that nothing else refers to needs no copy.
  std::vector<Array> outputs;
  outputs.reserve(items.size());
  for (size_t i = 0; i < items.size(); ++i) outputs.push_back(adopt(items[i], call.results[i]));
  return outputs;
}

Array run_through_host(const Kernel& kernel, const Call& call, const Array* destination);

Array run_kernel(const Kernel& kernel, Call& call, const Array* destination) {
  if (leaves_device(kernel, call)) return run_through_host(kernel, call, destination);
  suit_operands(kernel, call);
  if (!kernel.fills_output()) {
    return adopt_from_kernel(returned_by(kernel, call), kernel, call, call.output(), destination);
  }
  if (destination != nullptr && !can_write_to(kernel, call, *destination)) {
    return internal_copy(run_kernel(kernel, call, nullptr), destination);
  }
  if (outputs_are_guarded && destination == nullptr) {
    return run_guarded(kernel, call, {call.output()})[0];
  }
  Array output = unfilled_output(call, destination);
  fill_outputs(kernel, call, &output);
  return output;
}

std::vector<Array> run_kernel_for_several(const Kernel& kernel, Call& call) {
  if (leaves_device(kernel, call)) {
    Call on_host = moved_to_host(call);
    std::vector<Array> outputs = run_kernel_for_several(kernel, on_host);
    for (Array& output : outputs) output = moved(output, *call.device);
    return outputs;
  }
  suit_operands(kernel, call);
  if (!kernel.fills_output()) {
    return adopt_each(returned_by(kernel, call), "the " + kernel.backend + " kernel", call,
                      [&](const py::object& item, const Result& wanted) {
                        return adopt_from_kernel(item, kernel, call, wanted, nullptr);
                      });
  }
  if (outputs_are_guarded) return run_guarded(kernel, call, call.results);
  std::vector<Array> outputs = unfilled_outputs(call);
  fill_outputs(kernel, call, outputs.data());
  return outputs;
}

Array run_through_host(const Kernel& kernel, const Call& call, const Array* destination) {
  Call on_host = moved_to_host(call);
  if (destination == nullptr || !call.op.object.is(hooks.clone)) {
    const Array output = moved(run_kernel(kernel, on_host, nullptr), *call.device);
    return destination == nullptr ? output : internal_copy(output, destination);
  }
  const Array patched = mirror(*destination, host_device);
  run_kernel(kernel, on_host, &patched);
  mirror_back(*destination, patched);
  return *destination;
}

template <class Run>
[[gnu::noinline]] auto run_profiled(const Kernel& kernel, const Call& call, Run run) {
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
  auto output = run(kernel);
  finish();
  const int64_t end = now();
  call_python(hooks.record, call.op.object, py::cast(&kernel, py::return_value_policy::reference),
              place_object(*call.device), py::int_(start), py::int_(end));
  return output;
}

py::object run_decomposition(py::handle decomposition, const Call& call) {
  const PlacedOn placed(*call.device);
  return apply_python(decomposition, python_operands(call, make_view),
                      python_attributes(call, dtype_object));
}

// Gives `run(kernel)`, or `adopt` of what the decomposition returns, or `allocate()` for a probe.
template <class Allocate, class Adopt, class Run>
auto run_routed(Call& call, Allocate allocate, Adopt adopt, Run run) {
  const DispatchState state = DispatchState::current();
  if (!state.probe().is_none()) {
    upload_scalars(call);
    call_python(state.probe(), py::cast(call));
    return allocate();
  }
  const Kernel* kernel = find_routed_kernel(call, state);
  if (kernel == nullptr) {
    upload_scalars(call);
    py::object chosen = recall_choice(call);
    if (chosen.is_none()) chosen = call_python(hooks.choose, py::cast(call));
    if (!py::isinstance<Kernel>(chosen)) return adopt(run_decomposition(chosen, call));
    kernel = chosen.cast<const Kernel*>();
  }
  return state.is_profiled() ? run_profiled(*kernel, call, run) : run(*kernel);
}

// A kernel that follows strides needs no help. On the host, one in Python may pack all the same.
bool is_left_to_kernel(Call& call) {
  const Attribute* axis = call.find_attribute("axis");
  if (axis != nullptr && axis->is_none()) return false;
  const Kernel* kernel = find_routed_kernel(call, DispatchState::current());
  return kernel != nullptr && kernel->is_strided() &&
         (call.device->is_host() ? kernel->is_native() : !kernel->runs_on_host);
}

[[gnu::noinline]] Array run_thin_gather(const Call& call) {
  Call flat = gather_from_span(call, DispatchState::current().probe().is_none());
  Array output = execute(flat);
  output.try_reshape(call.shape);
  return output;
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

void fill_outputs(const Kernel& kernel, const Call& call, const Array* outputs) {
  const auto run = [&](const Call& ready) {
    if (kernel.is_native()) return run_native_kernel(kernel, ready, outputs);
    run_python_kernel_into(kernel, ready, outputs);
  };
  if (needs_normalised_bools(kernel, call)) return run(with_normalised_bools(call));
  run(call);
}

bool can_write_to(const Kernel& kernel, const Call& call, const Array& destination) {
  const bool in_place = (kernel.native.flags & OARLOCK_KERNEL_IN_PLACE) != 0;
  const bool is_strided_clone = kernel.is_strided() && call.op.object.is(hooks.clone);
  const bool suits_layout =
      (kernel.native.flags & OARLOCK_KERNEL_STRIDED_OUTPUT) != 0 || destination.is_contiguous();
  if (!is_strided_clone && !(in_place && suits_layout)) return false;
  return std::none_of(call.operands.begin(), call.operands.end(), [&](const Operand& operand) {
    return operand.is_given() && operand.array.may_overlap(destination) &&
           !(in_place && operand.array.has_same_elements(destination));
  });
}

Array execute(Call& call, const Array* destination) {
  if (element_count(call.shape) == 0) return unfilled_output(call, destination);
  if (destination == nullptr && is_thin_gather(call) && !is_left_to_kernel(call))
    return run_thin_gather(call);
  return run_routed(
      call, [&] { return unfilled_output(call, destination); },
      [&](const py::object& result) {
        return adopt_result(result, kDecomposition, call, call.output(), destination);
      },
      [&](const Kernel& kernel) { return run_kernel(kernel, call, destination); });
}

std::vector<Array> execute_for_several(Call& call) {
  const auto is_empty = [](const Result& result) { return element_count(result.shape) == 0; };
  if (std::all_of(call.results.begin(), call.results.end(), is_empty)) {
    return unfilled_outputs(call);
  }
  const auto adopt = [&](const py::object& item, const Result& wanted) {
    return adopt_result(item, kDecomposition, call, wanted, nullptr);
  };
  return run_routed(
      call, [&] { return unfilled_outputs(call); },
      [&](py::object results) {
        return adopt_each(std::move(results), kDecomposition, call, adopt);
      },
      [&](const Kernel& kernel) { return run_kernel_for_several(kernel, call); });
}

Array execute_internally(Call& call, const Array* destination) {
  if (element_count(call.shape) == 0) return unfilled_output(call, destination);
  const Kernel& kernel = find_mover(call);
  if (leaves_device(kernel, call)) {
    call_python(hooks.leave_device, py::cast(call), py::str(kernel.backend));
  }
  return run_kernel(kernel, call, destination);
}

Array internal_copy(const Array& source, const Array* destination) {
  const int64_t bytes = source.size() * itemsize(source.dtype);
  if (destination == nullptr && source.storage.device().is_host() && bytes > 0 &&
      bytes <= kMostPlainlyCopied && source.dtype != DType::Bool && source.is_contiguous()) {
    require_elements(source);
    Array copy = Array::allocate(source.shape, source.dtype);
    std::memcpy(copy.data, source.data, bytes);
    return copy;
  }
  Call call = clone_call(source);
  return execute_internally(call, destination);
}

Array moved(const Array& source, const Device& device) {
  if (&source.storage.device() == &device) return source;
  if (source.is_contiguous()) {
    if (held_as(source.dtype, device) != source.dtype) {
      return mirror(narrowed_for(moved(source, host_device), device), device);
    }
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
