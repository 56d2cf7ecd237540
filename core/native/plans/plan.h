// The steps of a program or a trace, run without returning to Python between ops.
#pragma once

#include "plans/prepared.h"

namespace oarlock {

// Several threads may run one at once.
class Plan {
 public:
  Plan() = default;
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  void add(Step step);
  // If a step fails, its position is left in slot 0.
  void run(const py::list& slots);

 private:
  py::object result_of_step(size_t position, const Run& run);
  void run_step(size_t position, const Run& run);

  std::vector<Step> steps_;
  std::vector<std::unique_ptr<Prepared>> prepared_;  // For each step. Null while a thread has it.
};

}  // namespace oarlock
