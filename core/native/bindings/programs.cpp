// What static programs, traces and plans need of the runtime.
#include <pybind11/stl.h>

#include "bindings/types.h"
#include "dispatch/dispatcher.h"
#include "plans/plan.h"
#include "python/hooks.h"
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
    infer(call, Arguments(call.op, values));
    if (call.results.empty()) call.results.push_back({call.result_dtype, call.shape});
    py::list results;
    for (const Result& result : call.results) {
      check_inferred_shape(result.shape, itemsize(result.dtype));
      results.append(py::make_tuple(to_tuple(result.shape), dtype_object(result.dtype)));
    }
    return results;
  }));
}

// Equal for lists of tensors that a trace could not tell apart.
py::bytes signature_of_tensors(const py::list& tensors) {
  std::vector<int64_t> words;
  words.reserve(8 * tensors.size());
  for (const py::handle tensor : tensors) {
    const Array& array = checked_array_of(tensor);
    words.push_back(int64_t(array.rank() << 16 | code(array.dtype) << 1 | is_tracked(tensor)));
    words.push_back(reinterpret_cast<intptr_t>(&array.storage.device()));
    words.insert(words.end(), array.shape.begin(), array.shape.end());
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)};
}

template <class Value>
Value field(py::handle record, const char* name) {
  return record.attr(name).cast<Value>();
}

// Takes an Instruction of oarlock._plans.compiling.
void add_step(Plan& plan, py::handle record) {
  Step step;
  step.function = record.attr("function");
  step.values = record.attr("values");
  step.names = record.attr("names");
  if (step.names.is_none()) step.op = &checked_op_of(step.function);
  for (const py::handle source : record.attr("sources")) {
    const auto [position, item, slot, is_weight] =
        source.cast<std::tuple<size_t, int, int, bool>>();
    step.sources.push_back({position, item, slot, is_weight});
  }
  step.results = field<std::vector<int>>(record, "results");
  step.unpacks = field<bool>(record, "unpacks");
  step.is_view = field<bool>(record, "is_view");
  if (const py::object op = record.attr("writes_with"); !op.is_none())
    step.writes_with = &checked_op_of(op);
  step.released = field<std::vector<int>>(record, "released");
  step.memo = field<std::shared_ptr<Memo>>(record, "memo");
  step.otherwise = record.attr("otherwise");
  plan.add(std::move(step));
}

}  // namespace

void bind_programs(py::module_& module) {
  module.attr("UNKNOWN") = kUnknown;
  module.def("set_static", [](bool is_static) { hooks.is_static = is_static; });
  module.def("count_open_traces", [](int change) { hooks.open_traces += change; });
  module.def("placeholder", placeholder);
  module.def("infer", infer_results);
  module.def("signature", signature_of_tensors);
  py::class_<Memo, std::shared_ptr<Memo>>(module, "Memo").def(py::init<>());
  py::class_<Plan>(module, "Plan").def(py::init<>()).def("add", add_step).def("run", &Plan::run);
}

}  // namespace oarlock
