// The steps of a static program, run without returning to Python between ops.
#pragma once

#include <memory>
#include <vector>

#include "ops/call.h"

namespace oarlock {

// Steps read and write slots: the items of a Python list that each run brings.
class Plan {
 public:
  Plan() = default;
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  // `sources` has, for each of the op's parameters, a slot or else -1 for the constant in `values`.
  void add_op(const Op& op, py::tuple values, std::vector<int> sources, int result);
  // `function` takes the list of slots.
  void add_function(py::object function);
  // Empties a slot after the step that was added last, so that its memory is reused.
  void release_after_last(int slot);
  // If a step fails, its position is left in slot 0.
  void run(const py::list& slots);

 private:
  // A checked and arranged call, which serves again for operands of the same layout.
  struct Prepared {
    explicit Prepared(const Op& op) : call(op) {}
    struct Input {
      size_t operand;
      int slot;
      Array layout;  // It holds no storage.
    };
    Call call;
    std::vector<Input> inputs;
  };

  struct Step {
    const Op* op;  // Null for a function.
    py::object payload;
    std::vector<int> sources;
    int result;
    std::vector<int> released;
    std::unique_ptr<Prepared> prepared;
  };

  static py::object repeat(Step& step, const py::list& slots);
  static py::object run_and_prepare(Step& step, const py::list& slots);

  std::vector<Step> steps_;
};

}  // namespace oarlock
