// What static programs, traces and plans need of the runtime.
#include <pybind11/stl.h>

#include "bindings/types.h"
#include "dispatch/dispatcher.h"
#include "dispatch/execute.h"
#include "dispatch/transfer.h"
#include "ops/promotion.h"
#include "plans/plan.h"
#include "python/places.h"
#include "python/scalars.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

// A tensor with a shape, in which lengths may be unknown, but no elements. Only for `infer`.
py::object placeholder(const std::vector<int64_t>& shape, py::handle dtype) {
  Array array = Array::allocate({}, parse_dtype(dtype, "data"));
  array.shape = Dims(shape.data(), shape.data() + shape.size());
  array.strides = Dims(shape.size(), 0);
  check_inferred_shape(array.shape, itemsize(array.dtype));
  return make_tensor(std::move(array));
}

py::object infer_results(py::handle op, const py::tuple& values) {
  Call call(checked_op_of(op));
  return own(guarded(call.op.name.c_str(), [&]() -> py::object {
    infer_for_any_place(call, Arguments(call.op, values));
    if (call.results.empty()) call.results.push_back({call.result_dtype, call.shape});
    py::list results;
    for (const Result& result : call.results) {
      check_inferred_shape(result.shape, itemsize(result.dtype));
      results.append(py::make_tuple(to_tuple(result.shape), dtype_object(result.dtype)));
    }
    return results;
  }));
}

// The call as kernels on `device` would get it from contiguous operands, but with no elements.
Call pending_call(py::handle op, const py::tuple& values, const Device& device) {
  Call call(checked_op_of(op));
  own(guarded(call.op.name.c_str(), [&] {
    const PlacedOn placed(host_device);
    infer_for_any_place(call, Arguments(call.op, values));
    call.device = &device;
    if (!device.has_int64) narrow_dtypes(call);
    bool is_known = !has_unknown(call.shape);
    for (Operand& operand : call.operands) {
      if (!operand.is_given()) continue;
      Array& array = operand.array;
      array.dtype = kernel_dtype(call, operand);
      array.storage = Storage::allocate(0, array.data, device);
      is_known &= !has_unknown(array.shape);
      array.strides = is_known ? contiguous_strides(array.shape) : Dims(array.rank(), 0);
    }
    if (is_known && call.op.shape->arrange != nullptr) call.op.shape->arrange(call);
    return py::none();
  }));
  return call;
}

int64_t length_of(py::handle tensor, int64_t axis) {
  const Array& array = checked_array_of(tensor);
  return array.shape[normalize_axis(axis, array.rank(), "axis")];
}

// A Python scalar as an op would read it, in a 0-D tensor.
py::object scalar_tensor(py::handle scalar, py::handle dtype, const Device& device) {
  return own(guarded("scalar", [&] {
    if (!scalar_category(scalar)) fail(ErrorKind::Type, "got ", describe(scalar));
    const Array array = array_from_scalar(scalar, parse_dtype(dtype, "scalar"), "value");
    return make_tensor(moved(array, device));
  }));
}

template <class Value>
Value field(py::handle record, const char* name) {
  return record.attr(name).cast<Value>();
}

// Takes an Instruction of oarlock._plans.compiling.
void add_instruction(Plan& plan, py::handle record) {
  Instruction instruction;
  instruction.function = record.attr("function");
  instruction.values = record.attr("values");
  if (field<bool>(record, "is_op")) instruction.op = &checked_op_of(instruction.function);
  for (const py::handle source : record.attr("sources")) {
    const auto [position, item, slot, is_weight, is_number] =
        source.cast<std::tuple<size_t, int, int, bool, bool>>();
    (is_number ? instruction.numbers : instruction.sources)
        .push_back({position, item, slot, is_weight});
  }
  instruction.results = field<std::vector<int>>(record, "results");
  instruction.unpacks = field<bool>(record, "unpacks");
  instruction.is_view = field<bool>(record, "is_view");
  instruction.is_transient = field<bool>(record, "is_transient");
  if (const py::object op = record.attr("writes_with"); !op.is_none())
    instruction.writes_with = &checked_op_of(op);
  instruction.device = field<const Device*>(record, "device");
  instruction.released = field<std::vector<int>>(record, "released");
  instruction.memo = field<std::shared_ptr<Memo>>(record, "memo");
  instruction.fallback = record.attr("fallback");
  plan.add(std::move(instruction));
}

}  // namespace

void bind_programs(py::module_& module) {
  module.attr("UNKNOWN") = kUnknown;
  module.def("set_static", [](const py::list& reasons) { hooks.is_static = !reasons.empty(); });
  module.def("allow_mixed_precision", [] { hooks.mixes_precision = true; });
  module.def("count_open_traces", [](int change) { hooks.open_traces += change; });
  module.def("placeholder", placeholder);
  module.def("infer", infer_results);
  module.def("pending_call", pending_call);
  module.def("length", length_of);
  module.def("seal", seal);
  module.def("scalar", scalar_tensor);
  py::class_<Memo, std::shared_ptr<Memo>>(module, "Memo").def(py::init<int64_t, bool>());
  py::class_<Plan>(module, "Plan")
      .def(py::init<std::vector<int>>())
      .def("add", add_instruction)
      .def(
          "allow_replay",
          [](Plan& plan, const Device& device, std::vector<int> inputs, std::vector<int> weights,
             std::vector<int> results) {
            plan.allow_replay({&device, std::move(inputs), std::move(weights), std::move(results)});
          })
      .def("run", &Plan::run);
}

}  // namespace oarlock
