#include "plans/replay.h"

#include "dispatch/bool_bytes.h"
#include "dispatch/execute.h"

namespace oarlock {
namespace {

Array copy_on_device(const Array& source, const Array* target = nullptr) {
  Call call = clone_call(source);
  return execute_internally(call, target);
}

}  // namespace

Replay::Replay(const Boundary& boundary, const Run& run)
    : boundary_(boundary),
      choice_(borrow(run.state.choice().ptr())),
      generation_(routes_generation()) {}

Objects Replay::numbers_in(const Run& run) const {
  Objects numbers;
  for (const int slot : number_slots_) numbers.push_back(slot_at(run.slots, slot));
  return numbers;
}

bool Replay::suits(const Input& input, const Run& run) const {
  const py::handle value = slot_at(run.slots, input.slot);
  if (!run.is_plain(value) || fields_of(value).lod != nullptr) return false;
  const Array& array = array_of(value);
  if (array.read_only != input.is_read_only || is_shared_bool(array)) return false;
  if (input.is_weight) return input.stamp.has_elements_of(array);
  return input.staged ? input.stamp.has_layout_of(array) : input.stamp.has_place_of(array);
}

bool Replay::fits(const Run& run) const {
  if (!choice_.is(run.state.choice()) || generation_ != routes_generation() ||
      !numbers_.are(numbers_in(run)) ||
      !std::all_of(inputs_.begin(), inputs_.end(), [&](const Input& x) { return suits(x, run); })) {
    return false;
  }
  // A copy would miss a write to the same memory under another name.
  const auto given = [&](const Input& input) -> const Array& {
    return array_of(slot_at(run.slots, input.slot));
  };
  return std::none_of(inputs_.begin(), inputs_.end(), [&](const Input& input) {
    return input.staged && std::any_of(written_.begin(), written_.end(), [&](size_t other) {
             return given(input).may_overlap(given(inputs_[other]));
           });
  });
}

py::object Replay::made(const Output& output, const Run& run, const std::vector<Array>& copies,
                        const std::vector<py::object>& earlier) const {
  if (output.number) return output.number;
  const bool shows_input = output.input != kNone;
  const py::handle input = shows_input ? slot_at(run.slots, inputs_[output.input].slot) : nullptr;
  if (output.is_input) return borrow(input.ptr());
  const Array& memory = shows_input ? array_of(input) : copies[output.copy];
  Array array = output.array;
  array.storage = memory.storage;
  array.data = memory.data + output.offset;
  py::object tensor = make_tensor(std::move(array));
  fields_of(tensor).is_view = output.is_view;
  if (output.is_detached) {
    fields_of(tensor).history = kDetached;
    return tensor;
  }
  if (output.root != kNone) return rooted_in(earlier[output.root], std::move(tensor));
  return shows_input ? rooted_in(input, std::move(tensor)) : tensor;
}

void Replay::run(const Run& run) const {
  for (const Input& input : inputs_) {
    if (input.staged) copy_on_device(array_of(slot_at(run.slots, input.slot)), &*input.staged);
  }
  {
    const WithoutGil released;
    boundary_.device->replay(graph_);
  }
  for (const size_t input : written_) {
    array_of(slot_at(run.slots, inputs_[input].slot)).storage.note_write();
  }
  std::vector<Array> copies;
  copies.reserve(copies_.size());
  for (const Array& block : copies_) copies.push_back(copy_on_device(block));
  std::vector<py::object> outputs;
  outputs.reserve(outputs_.size());
  for (const Output& output : outputs_) outputs.push_back(made(output, run, copies, outputs));
  for (size_t i = 0; i < results_.size(); ++i) {
    put(run.slots, boundary_.results[i], outputs[results_[i]]);
  }
}

}  // namespace oarlock
