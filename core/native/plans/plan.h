// The instructions of a program or a trace, run without returning to Python between ops.
#pragma once

#include <unordered_map>

#include "plans/prepared.h"

namespace oarlock {

// Several threads may run one at once.
class Plan {
 public:
  // Takes the slots of the inputs that have open lengths.
  explicit Plan(std::vector<int> open_inputs) : open_inputs_(std::move(open_inputs)) {}
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  void add(Instruction instruction);
  // If an instruction fails, its position is left in slot 0.
  void run(const py::list& slots);

 private:
  // What is kept of an instruction for one set of lengths.
  struct Preparation {
    std::unique_ptr<Prepared> prepared;  // Null while a thread has it.
    std::unique_ptr<Memo> memo;          // In place of the instruction's, if that follows lengths.
  };
  using Preparations = std::vector<Preparation>;

  std::shared_ptr<Preparations> preparations_for(const py::list& slots);
  py::object folded_result(const Instruction& instruction, const Run& run, Preparation& kept);

  std::vector<Instruction> instructions_;
  std::vector<int> open_inputs_;
  // By a hash of the open lengths. A collision costs only time, since each checks its operands.
  std::unordered_map<uint64_t, std::shared_ptr<Preparations>> preparations_;
  int64_t bytes_for_lengths_ = 0;  // Of the results in their memos.
};

}  // namespace oarlock
