#include "plans/plan.h"

#include "dispatch/dispatcher.h"
#include "python/hooks.h"

namespace oarlock {
namespace {

// A step's values, with those of this run filled in.
class Values {
 public:
  Values(const Step& step, const py::list& slots) {
    for (const py::handle constant : step.values) items.push_back(constant.ptr());
    for (const Step::Source& source : step.sources) {
      PyObject* const value = source.slot < 0 ? slots.ptr() : slot_at(slots, source.slot).ptr();
      PyObject*& item = items[source.position];
      if (source.item < 0) {
        item = value;
        continue;
      }
      if (item == PyTuple_GET_ITEM(step.values.ptr(), source.position)) {
        lists_.push_back(own(PySequence_List(item)));
        item = lists_.back().ptr();
      }
      if (PyList_SetItem(item, source.item, Py_NewRef(value)) < 0) throw py::error_already_set();
    }
  }

  SmallVector<PyObject*, 8> items;

 private:
  SmallVector<py::object, 1> lists_;
};

bool has_plain_operands(const Step& step, const Run& run) {
  return std::all_of(step.sources.begin(), step.sources.end(), [&](const Step::Source& source) {
    const Parameter& parameter = step.op->parameters[source.position];
    return parameter.is_operand() && run.is_plain(slot_at(run.slots, source.slot)) &&
           (source.item >= 0) == (parameter.kind == ParameterKind::TensorList);
  });
}

py::object run_afresh(const Step& step, const Run& run, Prepared& prepared) {
  const Values values(step, run.slots);
  py::object result;
  if (step.op == nullptr) {
    const size_t named = PyTuple_GET_SIZE(step.names.ptr());
    result = own(parked_at_exit([&] {
      return PyObject_Vectorcall(step.function.ptr(), values.items.data(),
                                 values.items.size() - named,
                                 named > 0 ? step.names.ptr() : nullptr);
    }));
  } else if (!step.is_view && has_plain_operands(step, run)) {
    return prepared.prepare_call(step, run, Arguments(values.items));
  } else {
    result = dispatch(*step.op, Arguments(values.items));
  }
  if (step.is_view) prepared.prepare_view(step, run, result);
  if (step.writes_with != nullptr) prepared.prepare_write(step, run, Arguments(values.items));
  return result;
}

}  // namespace

void Plan::add(Step step) {
  const size_t count = step.values.size();
  const bool has_values = step.op != nullptr ? count == step.op->parameters.size()
                                             : count >= step.names.cast<py::tuple>().size();
  const auto fits = [&](const Step::Source& source) { return source.position < count; };
  if (!has_values || !std::all_of(step.sources.begin(), step.sources.end(), fits) ||
      (step.is_view && step.sources.size() != 1) ||
      (step.writes_with != nullptr && (count < 2 || step.sources.empty()))) {
    fail(ErrorKind::Value, "a step needs one value or source for each parameter");
  }
  steps_.push_back(std::move(step));
  prepared_.emplace_back();
}

py::object Plan::result_of_step(size_t position, const Run& run) {
  // An error drops it, so that nothing half done is repeated.
  std::unique_ptr<Prepared> prepared = std::move(prepared_[position]);
  if (!prepared) prepared = std::make_unique<Prepared>();
  py::object result = prepared->repeat(run);
  if (!result) result = run_afresh(steps_[position], run, *prepared);
  prepared_[position] = std::move(prepared);
  return result;
}

void Plan::run_step(size_t position, const Run& run) {
  const Step& step = steps_[position];
  py::object result;
  if (step.memo) {
    Memo::Operands operands;
    for (const Step::Source& source : step.sources)
      operands.push_back(slot_at(run.slots, source.slot));
    result = step.memo->recall(operands);
    if (!result) result = step.memo->renew(operands, [&] { return result_of_step(position, run); });
  } else {
    result = result_of_step(position, run);
  }
  for (size_t i = 0; i < step.results.size(); ++i) {
    run.slots[step.results[i]] = step.unpacks ? py::object(result[py::int_(i)]) : result;
  }
}

void Plan::run(const py::list& slots) {
  const Run run(slots);
  for (size_t position = 0; position < steps_.size(); ++position) {
    const Step& step = steps_[position];
    const Op* op = step.op != nullptr ? step.op : step.writes_with;
    PyObject* done = guarded(op != nullptr ? op->name.c_str() : "run", [&] {
      if (PyErr_CheckSignals() < 0) throw py::error_already_set();
      run_step(position, run);
      return py::none();
    });
    if (done == nullptr && !step.otherwise.is_none() && PyErr_ExceptionMatches(PyExc_ValueError)) {
      PyErr_Clear();
      done = guarded("run", [&] { return call_python(step.otherwise, slots); });
    }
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
