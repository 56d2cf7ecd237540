// One run of a plan as a graph that its device can launch again.
#pragma once

#include <functional>

#include "dispatch/transcript.h"
#include "plans/prepared.h"

namespace oarlock {

// The slots through which a plan meets its caller.
struct Boundary {
  const Device* device;
  std::vector<int> inputs;
  std::vector<int> weights;  // The inputs from whose elements it may fold values.
  std::vector<int> results;
};

// A graph has fixed addresses. So what the run allocated is given a place in one arena, inputs that
// move are copied there first, and results are copied out. Other inputs are used where they lie.
class Replay {
 public:
  // Calls `run_instructions`, and then captures what that did. Null if that cannot be done, or
  // would not pay. `moves` says which of the boundary's inputs are unlikely to stay where they are.
  static std::unique_ptr<Replay> of(const Boundary& boundary, const Run& run,
                                    const std::vector<bool>& moves,
                                    const std::function<void()>& run_instructions);
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay() { all_arena_bytes_ -= arena_bytes_; }

  bool fits(const Run& run) const;
  // Requires that it fits.
  void run(const Run& run) const;

 private:
  static constexpr size_t kNone = Transcript::kNone;

  struct Input {
    int slot;
    Stamp stamp;
    bool is_read_only;
    bool is_weight;
    bool moves;
    size_t block = kNone;
    std::optional<Array> staged = {};  // Where it is copied to, if it is.
  };

  // A result, or the root of one that is a view.
  struct Output {
    py::object number;      // Set if it is no tensor.
    size_t input = kNone;   // The input whose memory it shows,
    bool is_input = false;  // or that it is;
    size_t copy = kNone;    // or else its position in `copies_`.
    ptrdiff_t offset = 0;   // From that input or copy.
    Array array = {};       // With no storage.
    size_t root = kNone;    // An earlier output.
    bool is_view = false;
    bool is_detached = false;
  };

  class Capture;

  Replay(const Boundary& boundary, const Run& run);
  Objects numbers_in(const Run& run) const;
  bool suits(const Input& input, const Run& run) const;
  py::object made(const Output& output, const Run& run, const std::vector<Array>& copies,
                  const std::vector<py::object>& earlier) const;

  static inline size_t all_arena_bytes_ = 0;

  const Boundary& boundary_;
  py::object choice_;
  uint64_t generation_;
  std::vector<int> number_slots_;
  Numbers numbers_;
  std::vector<Input> inputs_;
  std::vector<size_t> written_;  // Among the inputs.
  std::vector<Array> copies_;    // Whole blocks, each of which holds results.
  std::vector<Output> outputs_;
  std::vector<size_t> results_;  // Among the outputs, for each of the boundary's.

  // All that the graph uses but the inputs.
  size_t arena_bytes_ = 0;
  std::vector<Storage> held_;
  std::vector<std::shared_ptr<Kept>> kept_;
  Device::Graph graph_;
};

}  // namespace oarlock
