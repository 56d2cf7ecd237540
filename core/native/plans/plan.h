// The instructions of a program or a trace, run without returning to Python between ops.
#pragma once

#include "plans/prepared.h"
#include "plans/replayer.h"

namespace oarlock {

// Several threads may run one at once.
class Plan {
 public:
  // Takes the slots of the inputs that have open lengths.
  explicit Plan(std::vector<int> open_inputs) : open_inputs_(std::move(open_inputs)) {}
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  void add(Instruction instruction);
  // Says that its instructions do nothing but compute, so that a graph can take their place.
  void allow_replay(Boundary boundary);
  // If an instruction fails, its position is left in slot 0.
  void run(const py::list& slots);

 private:
  // What is kept of an instruction for one set of lengths.
  struct Preparation {
    // Null while a thread has it. Sets of lengths share it for as long as it suits them all.
    std::shared_ptr<Prepared> prepared;
    std::unique_ptr<Memo> memo;  // In place of the instruction's, if that follows lengths.
  };
  struct Preparations {
    uint64_t lengths;  // A hash. A collision costs only time, since each checks its operands.
    std::vector<Preparation> items;
    Replayer replayer = {};
  };

  std::shared_ptr<Preparations> preparations_for(const py::list& slots);
  py::object folded_result(const Instruction& instruction, const Run& run, Preparation& kept);
  void prefetch_after(size_t position, const Preparations& preparations) const;
  void run_one(const Instruction& instruction, const Run& run, Preparation& kept);
  void run_instructions(const Run& run, Preparations& preparations);

  std::optional<Boundary> boundary_;  // Set if it can be replayed.
  std::vector<Instruction> instructions_;
  std::vector<int> open_inputs_;
  std::vector<std::shared_ptr<Preparations>> preparations_;  // The latest to be used is first.
  int64_t bytes_for_lengths_ = 0;                            // Of the results in their memos.
};

}  // namespace oarlock
