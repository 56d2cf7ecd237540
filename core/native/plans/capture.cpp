// Making a Replay from the transcript of a run. That run is an ordinary one, and its kernels are
// called a second time to be captured. So a capture that fails loses nothing.
#include "plans/replay.h"
#include "runtime/region.h"

namespace oarlock {
namespace {

// As devices align their allocations, so that kernels choose as they did in the run.
constexpr size_t kArenaAlignment = 256;
constexpr size_t kMostArenaBytes = size_t{1} << 30;  // Over all plans.
// A launch takes about as long as copying this does. Past it, a replay is not worth its memory.
constexpr size_t kMostBytesForALaunch = size_t{2} << 20;
constexpr size_t kFewestLaunchesSaved = 2;

size_t aligned_size(size_t bytes) { return (bytes + kArenaAlignment - 1) & ~(kArenaAlignment - 1); }

}  // namespace

class Replay::Capture {
 public:
  Capture(Replay& replay, const Run& run)
      : replay_(replay), run_(run), device_(*replay.boundary_.device), transcript_(device_) {}

  // Comes before the run. False if no replay could take these inputs.
  bool note_inputs(const std::vector<bool>& moves) {
    const Boundary& boundary = replay_.boundary_;
    for (size_t i = 0; i < boundary.inputs.size(); ++i) {
      if (!note_input(boundary.inputs[i], false, moves[i])) return false;
    }
    const auto note_weight = [&](int slot) { return note_input(slot, true, false); };
    if (!std::all_of(boundary.weights.begin(), boundary.weights.end(), note_weight)) return false;
    replay_.numbers_ = Numbers(replay_.numbers_in(run_));
    return replay_.fits(run_);
  }

  // Comes after it. False if there is to be no replay.
  bool finish() {
    transcript_.close();
    if (transcript_.is_spoilt() || !replay_.fits(run_) || !note_writes()) return false;
    for (const int slot : replay_.boundary_.results) {
      replay_.results_.push_back(output_for(slot_at(run_.slots, slot)));
      if (replay_.results_.back() == kNone) return false;
    }
    choose_staged();
    const size_t bytes = place_blocks();
    if (!is_worthwhile(bytes)) return false;
    try {
      allocate_arena(bytes);
      capture();
    } catch (const Error&) {
      return false;
    }
    return true;
  }

 private:
  using Block = Transcript::Block;

  static bool is_number(py::handle value) {
    return PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr()) ||
           PyBool_Check(value.ptr());
  }

  py::handle given(const Input& input) const { return slot_at(run_.slots, input.slot); }

  bool note_input(int slot, bool is_weight, bool moves) {
    const py::handle value = slot_at(run_.slots, slot);
    if (is_number(value)) replay_.number_slots_.push_back(slot);
    if (!is_tensor(value)) return is_number(value);
    const Array& array = array_of(value);
    replay_.inputs_.push_back({slot, Stamp(array), array.read_only, is_weight, moves});
    if (&array.storage.device() != &device_) return is_weight;
    const size_t block = replay_.inputs_.back().block = transcript_.block_of(array.storage);
    inputs_in_[block].push_back(replay_.inputs_.size() - 1);
    return true;
  }

  // What was uploaded, or folded, is not made again. So it must stay as it is.
  bool note_writes() {
    for (size_t i = 0; i < transcript_.blocks.size(); ++i) {
      const Block& block = transcript_.blocks[i];
      if (!block.is_written || !block.held) continue;
      const auto found = inputs_in_.find(i);
      if (found == inputs_in_.end()) return false;
      replay_.written_.insert(replay_.written_.end(), found->second.begin(), found->second.end());
    }
    return true;
  }

  // Its position among the outputs, or kNone if a replay could not give it.
  size_t output_for(py::handle value) {
    if (const auto seen = outputs_.find(value.ptr()); seen != outputs_.end()) return seen->second;
    Output output;
    if (is_number(value)) {
      output.number = borrow(value.ptr());
    } else if (!run_.is_plain(value) || !describe_tensor(value, output)) {
      return kNone;
    }
    replay_.outputs_.push_back(std::move(output));
    return outputs_[value.ptr()] = replay_.outputs_.size() - 1;
  }

  bool describe_tensor(py::handle value, Output& output) {
    const TensorObject& tensor = fields_of(value);
    if (&tensor.array.storage.device() != &device_ || tensor.lod != nullptr) return false;
    const size_t position = transcript_.block_of(tensor.array.storage);
    output.array = tensor.array;
    output.array.storage = Storage();
    output.is_view = tensor.is_view;
    output.is_detached = tensor.history == kDetached;
    if (const auto found = inputs_in_.find(position); found != inputs_in_.end()) {
      if (found->second.size() > 1) return false;
      output.input = found->second[0];
      const py::handle input = given(replay_.inputs_[output.input]);
      output.is_input = input.is(value);
      output.offset = tensor.array.data - array_of(input).data;
      if (input.ptr() == tensor.root || tensor.root == fields_of(input).root) return true;
    } else {
      const Block& block = transcript_.blocks[position];
      if (!block.is_new || block.bytes % itemsize(tensor.array.dtype) != 0) return false;
      output.copy = copy_for(position, tensor.array.dtype);
      output.offset = tensor.array.data - block.start;
    }
    return tensor.root == nullptr || (output.root = output_for(tensor.root)) != kNone;
  }

  size_t copy_for(size_t position, DType dtype) {
    const auto found = std::find(copied_.begin(), copied_.end(), position);
    if (found != copied_.end()) return found - copied_.begin();
    Block& block = transcript_.blocks[position];
    block.first_step = std::min(block.first_step, transcript_.steps.size());
    block.last_step = transcript_.steps.size();
    const Dims shape{int64_t(block.bytes / itemsize(dtype))};
    replay_.copies_.push_back({block.held, block.start, dtype, false, shape, Dims{1}});
    copied_.push_back(position);
    return copied_.size() - 1;
  }

  // Their blocks become new ones, which live from the first step.
  void choose_staged() {
    for (Input& input : replay_.inputs_) {
      if (!input.moves) continue;
      Block& block = transcript_.blocks[input.block];
      const Array& array = array_of(given(input));
      if (block.is_written || inputs_in_[input.block].size() > 1 || !array.is_contiguous())
        continue;
      input.staged = array;
      if (block.first_step == kNone) input.staged->shape = input.staged->strides = Dims{0};
      const size_t skew = reinterpret_cast<uintptr_t>(array.data) % kArenaAlignment;
      const size_t bytes = skew + input.staged->size() * itemsize(array.dtype);
      block = {array.data - skew, bytes, true, Storage(), false, 0, block.last_step};
      ++staged_count_;
    }
  }

  // Gives each new block an offset, where it overlaps none that lives at the same step. Returns the
  // size of the arena.
  size_t place_blocks() {
    std::vector<std::vector<size_t>> born(transcript_.steps.size() + 1), dead(born.size());
    for (size_t i = 0; i < transcript_.blocks.size(); ++i) {
      const Block& block = transcript_.blocks[i];
      if (block.held || block.last_step == kNone || block.bytes == 0) continue;
      born[block.first_step].push_back(i);
      dead[block.last_step].push_back(i);
    }
    offsets_.assign(transcript_.blocks.size(), 0);
    Region<size_t> region(kArenaAlignment, SIZE_MAX / 2);
    size_t total = kArenaAlignment;
    for (size_t step = 0; step < born.size(); ++step) {
      const auto size_of = [&](size_t i) { return aligned_size(transcript_.blocks[i].bytes); };
      for (const size_t i : born[step]) {
        offsets_[i] = region.take(size_of(i));
        total = std::max(total, offsets_[i] + size_of(i));
      }
      for (const size_t i : dead[step]) region.put(offsets_[i], size_of(i));
    }
    return total;
  }

  bool is_worthwhile(size_t arena_bytes) const {
    const size_t launches = staged_count_ + 1 + copied_.size();
    const size_t steps = transcript_.steps.size();
    return steps >= launches + kFewestLaunchesSaved &&
           arena_bytes <= (steps - launches) * kMostBytesForALaunch &&
           arena_bytes <= kMostArenaBytes - all_arena_bytes_;
  }

  void allocate_arena(size_t bytes) {
    arena_ = Storage::allocate(bytes, arena_start_, device_);
    all_arena_bytes_ += replay_.arena_bytes_ = bytes;
    replay_.held_.push_back(arena_);
    for (size_t i = 0; i < transcript_.blocks.size(); ++i) {
      const Storage& held = transcript_.blocks[i].held;
      if (held && inputs_in_.count(i) == 0) replay_.held_.push_back(held);
    }
    replay_.kept_ = std::move(transcript_.kept);
    for (size_t i = 0; i < copied_.size(); ++i) relocate(replay_.copies_[i], copied_[i]);
    for (Input& input : replay_.inputs_) {
      if (input.staged) relocate(*input.staged, input.block);
    }
  }

  void relocate(Array& array, size_t position) const {
    const Block& block = transcript_.blocks[position];
    array.storage = block.held ? block.held : arena_;
    if (block.held) return;
    array.data =
        arena_start_ + (array.size() > 0 ? offsets_[position] + (array.data - block.start) : 0);
  }

  void capture() {
    for (Transcript::Step& step : transcript_.steps) {
      const size_t* position = step.blocks.data();
      step.for_each_array([&](Array& array) { relocate(array, *position++); });
    }
    const auto queue = [](void* context, void* stream) -> int32_t {
      try {
        for (const Transcript::Step& step : static_cast<Transcript*>(context)->steps) {
          const Array* outputs = step.outputs.data();
          if (int32_t status = capture_native_kernel(*step.kernel, step.call, outputs, stream))
            return status;
        }
        return OARLOCK_OK;
      } catch (const std::bad_alloc&) {
        return OARLOCK_MEMORY_ERROR;
      }
    };
    const WithoutGil released;
    replay_.graph_ = device_.capture(queue, &transcript_);
  }

  Replay& replay_;
  const Run& run_;
  const Device& device_;
  Transcript transcript_;
  std::unordered_map<size_t, std::vector<size_t>> inputs_in_;  // By block.
  std::unordered_map<PyObject*, size_t> outputs_;
  std::vector<size_t> copied_;  // The block of each of the replay's copies.
  size_t staged_count_ = 0;
  std::vector<size_t> offsets_;  // Of each block, in the arena.
  Storage arena_;
  char* arena_start_ = nullptr;
};

std::unique_ptr<Replay> Replay::of(const Boundary& boundary, const Run& run,
                                   const std::vector<bool>& moves,
                                   const std::function<void()>& run_instructions) {
  std::unique_ptr<Replay> replay(new Replay(boundary, run));
  Capture capture(*replay, run);
  const bool has_plain_inputs = capture.note_inputs(moves);
  run_instructions();
  return has_plain_inputs && capture.finish() ? std::move(replay) : nullptr;
}

}  // namespace oarlock
