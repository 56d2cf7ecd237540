#include "plans/plan.h"

#include "dispatch/dispatcher.h"
#include "python/places.h"

namespace oarlock {
namespace {

// For one plan, over all the lengths that it has met. Each takes about a kilobyte.
constexpr size_t kMostPrepared = 32768;
constexpr size_t kFewestLengthsPrepared = 4;
// Past this, what is folded from lengths is kept for the latest lengths alone.
constexpr int64_t kMostBytesForLengths = int64_t{32} << 20;

// An instruction's values, with those of this run filled in.
class Values {
 public:
  Values(const Instruction& instruction, const py::list& slots) {
    for (const py::handle constant : instruction.values) items.push_back(constant.ptr());
    for (const auto& source : instruction.sources) fill(instruction, source, slots);
    for (const auto& source : instruction.numbers) fill(instruction, source, slots);
  }

  SmallVector<PyObject*, 8> items;

 private:
  void fill(const Instruction& instruction, const Instruction::Source& source,
            const py::list& slots) {
    PyObject* const value = source.slot < 0 ? slots.ptr() : slot_at(slots, source.slot).ptr();
    PyObject*& item = items[source.position];
    if (source.item < 0) {
      item = value;
      return;
    }
    if (item == PyTuple_GET_ITEM(instruction.values.ptr(), source.position)) {
      lists_.push_back(own(PySequence_List(item)));
      item = lists_.back().ptr();
    }
    if (PyList_SetItem(item, source.item, Py_NewRef(value)) < 0) throw py::error_already_set();
  }

  SmallVector<py::object, 1> lists_;
};

Objects objects_in(const std::vector<Instruction::Source>& sources, const Run& run) {
  Objects objects;
  for (const auto& source : sources) objects.push_back(slot_at(run.slots, source.slot));
  return objects;
}

bool has_plain_operands(const Instruction& instruction, const Run& run) {
  const auto is_plain_operand = [&](const Instruction::Source& source) {
    const Parameter& parameter = instruction.op->parameters[source.position];
    return parameter.is_operand() && run.is_plain(slot_at(run.slots, source.slot)) &&
           (source.item >= 0) == (parameter.kind == ParameterKind::TensorList);
  };
  return std::all_of(instruction.sources.begin(), instruction.sources.end(), is_plain_operand);
}

py::object run_afresh(const Instruction& instruction, const Run& run, Prepared& prepared) {
  const Values values(instruction, run.slots);
  std::optional<PlacedOn> placed;
  if (instruction.device != nullptr) placed.emplace(*instruction.device);
  py::object result;
  if (instruction.op == nullptr) {
    result = own(parked_at_exit([&] {
      return PyObject_Vectorcall(instruction.function.ptr(), values.items.data(),
                                 values.items.size(), nullptr);
    }));
  } else if (!instruction.is_view && has_plain_operands(instruction, run)) {
    return prepared.prepare_call(instruction, run, Arguments(values.items));
  } else {
    result = dispatch(*instruction.op, Arguments(values.items));
  }
  if (instruction.is_view) prepared.prepare_view(instruction, run, result);
  if (instruction.writes_with != nullptr) {
    prepared.prepare_write(instruction, run, Arguments(values.items));
  }
  return result;
}

py::object result_of(const Instruction& instruction, const Run& run,
                     std::unique_ptr<Prepared>& kept) {
  // An error drops it, so that nothing half done is repeated.
  std::unique_ptr<Prepared> prepared = std::move(kept);
  if (!prepared) prepared = std::make_unique<Prepared>();
  if (!instruction.numbers.empty()) prepared->expect(objects_in(instruction.numbers, run));
  py::object result = prepared->repeat(run);
  if (!result) result = run_afresh(instruction, run, *prepared);
  kept = std::move(prepared);
  return result;
}

void store(const Instruction& instruction, const Run& run, const py::object& result) {
  for (size_t i = 0; i < instruction.results.size(); ++i) {
    run.slots[instruction.results[i]] =
        instruction.unpacks ? py::object(result[py::int_(i)]) : result;
  }
}

}  // namespace

void Plan::add(Instruction instruction) {
  const size_t count = instruction.values.size();
  const auto all_fit = [&](const std::vector<Instruction::Source>& sources) {
    return std::all_of(sources.begin(), sources.end(),
                       [&](const auto& source) { return source.position < count; });
  };
  if ((instruction.op != nullptr && count != instruction.op->parameters.size()) ||
      !all_fit(instruction.sources) || !all_fit(instruction.numbers) ||
      (instruction.is_view && instruction.sources.size() != 1) ||
      (instruction.writes_with != nullptr && (count < 2 || instruction.sources.empty()))) {
    fail(ErrorKind::Value, "an instruction needs one value or source for each parameter");
  }
  instructions_.push_back(std::move(instruction));
  preparations_.clear();
}

std::shared_ptr<Plan::Preparations> Plan::preparations_for(const py::list& slots) {
  constexpr uint64_t kPrime = 0x100000001b3;
  uint64_t key = 0;
  for (const int slot : open_inputs_) {
    for (const int64_t length : checked_array_of(slot_at(slots, slot)).shape) {
      key = (key ^ uint64_t(length)) * kPrime;
    }
  }
  if (const auto found = preparations_.find(key); found != preparations_.end()) {
    return found->second;
  }
  std::shared_ptr<Preparations> preparations;
  if (preparations_.size() < kFewestLengthsPrepared ||
      preparations_.size() * instructions_.size() < kMostPrepared) {
    preparations = std::make_shared<Preparations>(instructions_.size());
  } else {  // Those of other lengths are handed on, with the packed weights that they hold.
    preparations = std::move(preparations_.extract(preparations_.begin()).mapped());
  }
  return preparations_[key] = std::move(preparations);
}

py::object Plan::folded_result(const Instruction& instruction, const Run& run, Preparation& kept) {
  if (!kept.memo && instruction.memo->follows_lengths() &&
      bytes_for_lengths_ < kMostBytesForLengths) {
    kept.memo = instruction.memo->empty_copy();
  }
  const bool is_own = kept.memo != nullptr;
  Memo& memo = is_own ? *kept.memo : *instruction.memo;
  const Objects operands = objects_in(instruction.sources, run);
  const Objects numbers = objects_in(instruction.numbers, run);
  if (py::object result = memo.recall(operands, numbers)) return result;
  bytes_for_lengths_ -= is_own ? memo.bytes() : 0;
  py::object result =
      memo.renew(operands, numbers, [&] { return result_of(instruction, run, kept.prepared); });
  bytes_for_lengths_ += is_own ? memo.bytes() : 0;
  return result;
}

void Plan::run(const py::list& slots) {
  const Run run(slots);
  const std::shared_ptr<Preparations> preparations = preparations_for(slots);
  for (size_t position = 0; position < preparations->size(); ++position) {
    const Instruction& instruction = instructions_[position];
    const Op* op = instruction.op != nullptr ? instruction.op : instruction.writes_with;
    PyObject* done = guarded(op != nullptr ? op->name.c_str() : "run", [&] {
      if (PyErr_CheckSignals() < 0) throw py::error_already_set();
      Preparation& kept = (*preparations)[position];
      store(instruction, run,
            instruction.memo ? folded_result(instruction, run, kept)
                             : result_of(instruction, run, kept.prepared));
      return py::none();
    });
    if (done == nullptr && !instruction.fallback.is_none() &&
        PyErr_ExceptionMatches(PyExc_ValueError)) {
      PyErr_Clear();
      done = guarded("run", [&] { return call_python(instruction.fallback, slots); });
    }
    if (done == nullptr) {
      py::error_already_set error;
      slots[0] = position;
      throw error;
    }
    Py_DECREF(done);
    for (const int slot : instruction.released) slots[slot] = py::none();
  }
}

}  // namespace oarlock
