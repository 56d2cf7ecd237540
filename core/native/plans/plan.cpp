#include "plans/plan.h"

#include "dispatch/dispatcher.h"
#include "python/places.h"

namespace oarlock {
namespace {

// Sets of lengths. Preparing a call costs about a microsecond, so few are worth their memory.
constexpr size_t kMostLengths = 16;
constexpr size_t kFewestLengths = 2;
// Instructions, over all those sets. Each takes two or three kilobytes.
constexpr size_t kMostPrepared = 4096;
// A plan of more instructions is unlikely to find them in the caches.
constexpr size_t kMostInCache = 256;
constexpr size_t kFarthestFetched = 4;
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
  for (const auto& source : sources) {
    if (source.slot >= 0) objects.push_back(slot_at(run.slots, source.slot));
  }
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

py::object called(const Instruction& instruction, const Values& values) {
  if (instruction.op != nullptr) return dispatch(*instruction.op, Arguments(values.items));
  return own(parked_at_exit([&] {
    return PyObject_Vectorcall(instruction.function.ptr(), values.items.data(), values.items.size(),
                               nullptr);
  }));
}

// Also prepares it, if `prepared` is not null.
py::object run_afresh(const Instruction& instruction, const Run& run, Prepared* prepared) {
  const Values values(instruction, run.slots);
  std::optional<PlacedOn> placed;
  if (instruction.device != nullptr) placed.emplace(*instruction.device);
  if (prepared == nullptr) return called(instruction, values);
  if (instruction.op != nullptr && !instruction.is_view && has_plain_operands(instruction, run)) {
    return prepared->prepare_call(instruction, run, Arguments(values.items));
  }
  py::object result = called(instruction, values);
  if (instruction.is_view) prepared->prepare_view(instruction, run, result);
  if (instruction.writes_with != nullptr) {
    prepared->prepare_write(instruction, run, Arguments(values.items));
  }
  return result;
}

py::object result_of(const Instruction& instruction, const Run& run,
                     std::shared_ptr<Prepared>& kept) {
  const bool is_call = instruction.op != nullptr && !instruction.is_view;
  if (!is_call && !instruction.is_view && instruction.writes_with == nullptr) {
    return run_afresh(instruction, run, nullptr);
  }
  // An error drops it, so that nothing half done is repeated.
  std::shared_ptr<Prepared> prepared = std::move(kept);
  const Objects numbers = objects_in(instruction.numbers, run);
  const bool has_new_numbers = prepared && !numbers.empty() && !prepared->is_for(numbers);
  py::object result = prepared && !has_new_numbers ? prepared->repeat(run) : py::object();
  if (!result) {
    std::shared_ptr<Prepared> shared;  // It holds the packed weights meanwhile.
    if (prepared.use_count() != 1) shared = std::exchange(prepared, std::make_shared<Prepared>());
    prepared->expect(numbers);
    // A key that moves, as a position in a cache does, is likely to move again.
    result = run_afresh(instruction, run, is_call || !has_new_numbers ? prepared.get() : nullptr);
  }
  kept = std::move(prepared);
  return result;
}

void store(const Instruction& instruction, const Run& run, const py::object& result) {
  for (size_t i = 0; i < instruction.results.size(); ++i) {
    put(run.slots, instruction.results[i],
        instruction.unpacks ? py::object(result[py::int_(i)]) : result);
  }
}

// Sets where this thread's new tensors lie, and puts that back when it ends.
class Lifetimes {
 public:
  Lifetimes() = default;
  Lifetimes(const Lifetimes&) = delete;
  Lifetimes& operator=(const Lifetimes&) = delete;
  ~Lifetimes() { are_transient_ = outer_; }

  void follow(const Instruction& instruction) { are_transient_ = instruction.is_transient; }

 private:
  bool& are_transient_ = Storage::allocates_transients;
  bool outer_ = are_transient_;
};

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

void Plan::allow_replay(Boundary boundary) {
  if (boundary.device->can_capture()) boundary_ = std::move(boundary);
}

std::shared_ptr<Plan::Preparations> Plan::preparations_for(const py::list& slots) {
  constexpr uint64_t kPrime = 0x100000001b3;
  uint64_t key = 0;
  for (const int slot : open_inputs_) {
    for (const int64_t length : checked_array_of(slot_at(slots, slot)).shape) {
      key = (key ^ uint64_t(length)) * kPrime;
    }
  }
  const auto is_for_these = [&](const auto& item) { return item->lengths == key; };
  auto found = std::find_if(preparations_.begin(), preparations_.end(), is_for_these);
  if (found == preparations_.end()) {
    const size_t count = preparations_.size();
    if (count < kFewestLengths ||
        (count < kMostLengths && count * instructions_.size() < kMostPrepared)) {
      std::vector<Preparation> items(instructions_.size());
      for (size_t i = 0; count > 0 && i < items.size(); ++i) {
        items[i].prepared = preparations_[0]->items[i].prepared;
      }
      preparations_.push_back(std::make_shared<Preparations>(Preparations{key, std::move(items)}));
    }
    found = preparations_.end() - 1;  // If not new, it is handed on with its packed weights.
    (*found)->lengths = key;
  }
  std::rotate(preparations_.begin(), found, found + 1);
  return preparations_[0];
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

// In two stages, since the second needs the pointers that the first has fetched.
void Plan::prefetch_after(size_t position, const Preparations& preparations) const {
  if (position + kFarthestFetched >= preparations.items.size()) return;
  prefetch(&instructions_[position + kFarthestFetched], sizeof(Instruction));
  if (const Prepared* far = preparations.items[position + kFarthestFetched].prepared.get()) {
    prefetch(far, sizeof(Prepared));
  }
  const size_t next = position + kFarthestFetched / 2;
  prefetch(instructions_[next].results.data());
  prefetch(instructions_[next].released.data());
  if (const Prepared* near = preparations.items[next].prepared.get()) near->prefetch_parts();
}

void Plan::run_one(const Instruction& instruction, const Run& run, Preparation& kept) {
  try {
    if (PyErr_CheckSignals() < 0) throw py::error_already_set();
    return store(instruction, run,
                 instruction.memo ? folded_result(instruction, run, kept)
                                  : result_of(instruction, run, kept.prepared));
  } catch (const std::exception&) {
    const Op* op = instruction.op != nullptr ? instruction.op : instruction.writes_with;
    raise_current_exception(op != nullptr ? op->name.c_str() : "run");
  }
  if (instruction.fallback.is_none() || !PyErr_ExceptionMatches(PyExc_ValueError)) {
    throw py::error_already_set();
  }
  PyErr_Clear();
  call_python(instruction.fallback, run.slots);
}

void Plan::run_instructions(const Run& run, Preparations& preparations) {
  Lifetimes lifetimes;
  size_t position = 0;
  try {
    for (Preparation& kept : preparations.items) {
      const Instruction& instruction = instructions_[position];
      if (preparations.items.size() > kMostInCache) prefetch_after(position, preparations);
      lifetimes.follow(instruction);
      run_one(instruction, run, kept);
      for (const int slot : instruction.released) put(run.slots, slot, py::none());
      ++position;
    }
  } catch (const std::exception&) {
    run.slots[0] = position;
    throw;
  }
}

void Plan::run(const py::list& slots) {
  const Run run(slots);
  const std::shared_ptr<Preparations> preparations = preparations_for(slots);
  if (!boundary_) return run_instructions(run, *preparations);
  preparations->replayer.run(*boundary_, run, preparations->lengths,
                             [&] { run_instructions(run, *preparations); });
}

}  // namespace oarlock
