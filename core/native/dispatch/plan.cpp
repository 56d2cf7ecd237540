#include "dispatch/plan.h"

#include "dispatch/dispatcher.h"

namespace oarlock {
namespace {

py::handle slot_at(const py::list& slots, int slot) {
  PyObject* value = PyList_GetItem(slots.ptr(), slot);
  if (value == nullptr) throw py::error_already_set();
  return value;
}

bool fits(py::handle value, const Array& layout, const Device* device) {
  if (!is_tensor(value) || is_tracked(value)) return false;
  const Array& array = array_of(value);
  return array.dtype == layout.dtype && array.shape == layout.shape &&
         array.strides == layout.strides && &array.storage.device() == device;
}

}  // namespace

void Plan::add_op(const Op& op, py::tuple values, std::vector<int> sources, int result) {
  if (sources.size() != op.parameters.size())
    fail(ErrorKind::Value, "each parameter needs a source");
  steps_.push_back({&op, std::move(values), std::move(sources), result, {}, nullptr});
}

void Plan::add_function(py::object function) {
  steps_.push_back({nullptr, std::move(function), {}, 0, {}, nullptr});
}

void Plan::release_after_last(int slot) { steps_.at(steps_.size() - 1).released.push_back(slot); }

// Null if the prepared call does not fit this run's operands.
py::object Plan::repeat(Step& step, const py::list& slots) {
  // While one thread has it, another that runs this plan prepares its own.
  std::unique_ptr<Prepared> prepared = std::move(step.prepared);
  if (!prepared) return {};
  Call& call = prepared->call;
  for (const Prepared::Input& input : prepared->inputs) {
    const py::handle value = slot_at(slots, input.slot);
    if (!fits(value, input.layout, call.device)) return {};
    call.array(input.operand).storage = array_of(value).storage;
    call.array(input.operand).data = array_of(value).data;
  }
  py::object result = make_tensor(compute(call));
  for (const Prepared::Input& input : prepared->inputs) {
    Array& array = call.array(input.operand);
    if (array.data != array_of(slot_at(slots, input.slot)).data) return result;  // It took a copy.
    array.storage = Storage();
  }
  step.prepared = std::move(prepared);
  return result;
}

py::object Plan::run_and_prepare(Step& step, const py::list& slots) {
  const Op& op = *step.op;
  Arguments arguments(op, py::reinterpret_borrow<py::tuple>(step.payload));
  bool is_repeatable = op.shape->answer == nullptr;
  for (size_t i = 0; i < step.sources.size(); ++i) {
    if (step.sources[i] < 0) continue;
    const py::handle value = slot_at(slots, step.sources[i]);
    arguments.values[i] = value.ptr();
    is_repeatable &= op.parameters[i].is_operand() && is_tensor(value) && !is_tracked(value);
  }
  if (!is_repeatable) return dispatch(op, arguments);

  auto prepared = std::make_unique<Prepared>(op);
  Call& call = prepared->call;
  infer(call, arguments);
  py::object result = result_of(call);
  for (size_t i = 0; i < call.operands.size(); ++i) {
    Operand& operand = call.operands[i];
    if (!operand.is_given() || operand.is_scalar()) continue;
    const int slot = step.sources[operand.parameter - op.parameters.data()];
    Array layout = array_of(operand.source);
    if (slot < 0 || operand.array.data != layout.data) return result;
    operand.source = py::none();
    operand.array.storage = layout.storage = Storage();
    prepared->inputs.push_back({i, slot, std::move(layout)});
  }
  step.prepared = std::move(prepared);
  return result;
}

void Plan::run(const py::list& slots) {
  for (size_t position = 0; position < steps_.size(); ++position) {
    Step& step = steps_[position];
    PyObject* done = guarded(step.op != nullptr ? step.op->name.c_str() : "run", [&] {
      if (PyErr_CheckSignals() < 0) throw py::error_already_set();
      if (step.op == nullptr) return call_python(step.payload, slots);
      py::object result = repeat(step, slots);
      slots[step.result] = result ? result : run_and_prepare(step, slots);
      return result ? result : py::none();
    });
    if (done == nullptr) {
      py::error_already_set error;
      slots[0] = position;
      throw error;
    }
    Py_DECREF(done);
    for (const int slot : step.released) slots[slot] = py::none();
  }
}

}  // namespace oarlock
