// An instruction's checks, arrangement and choice of kernel, kept for operands of the same layout.
#pragma once

#include <memory>
#include <optional>

#include "dispatch/routes.h"
#include "ops/arguments.h"
#include "plans/instruction.h"
#include "runtime/prefetch.h"

namespace oarlock {

// What holds throughout one run of a plan.
struct Run {
  explicit Run(const py::list& slots);

  // Whether the value is a tensor that the graph of gradients has no business with.
  bool is_plain(py::handle value) const {
    return is_tensor(value) && !(tracks_gradients && is_tracked(value));
  }

  const py::list& slots;
  DispatchState state;
  bool tracks_gradients;
  bool is_observed;  // Whether something must see each call, as a profile does.
};

// A view of the tensor in a slot, to be taken again of any tensor of the same layout.
class PreparedView {
 public:
  PreparedView(int slot, const Array& viewed, Array view);

  int slot() const { return slot_; }
  bool fits(const Run& run) const;
  // Requires that the run fits.
  Array taken(const Run& run) const;

 private:
  int slot_;
  Layout layout_;
  bool is_read_only_;
  ptrdiff_t offset_;
  Array view_;  // With no storage.
};

// Threads may share one to repeat it. The other methods need it to themselves.
class Prepared {
 public:
  bool is_for(const Objects& numbers) const { return numbers_.are(numbers); }
  // Forgets what it has prepared.
  void expect(const Objects& numbers) {
    is_repeatable_ = false;
    numbers_ = Numbers(numbers);
  }
  // Starts to fetch what it points to.
  void prefetch_parts() const {
    if (call_) prefetch(call_.get(), sizeof(Call));
    if (launch_) prefetch(launch_.get(), sizeof(Launch));
    prefetch(inputs_.data(), inputs_.size() * sizeof(Input));
  }
  // Null if this run's operands do not fit, or if another run is repeating it.
  py::object repeat(const Run& run);
  // Requires that every source is a plain operand.
  py::object prepare_call(const Instruction& instruction, const Run& run,
                          const Arguments& arguments);
  // Takes what an instruction with one source gave.
  void prepare_view(const Instruction& instruction, const Run& run, py::handle result);
  // Takes the values of a write that has just been made, and so has passed its checks.
  void prepare_write(const Instruction& instruction, const Run& run, const Arguments& arguments);

 private:
  struct Input {
    size_t operand;
    int slot;
    Layout layout;
    bool is_weight;
    bool may_be_overwritten = false;
    std::shared_ptr<Weight> weight = nullptr;
    std::shared_ptr<Kept> kept = nullptr;  // Only while the kernel runs.
  };

  // A call of a native kernel on the host, which needs nothing new but addresses.
  struct Launch {
    explicit Launch(const Call& call);

    Array seen;    // The result as the kernel sees it, with no storage.
    Array result;  // The same in the call's shape.
    size_t bytes;
    py::object spare;  // The last result, if that was small and transient.
    Descriptors descriptors;
  };

  void choose_kernel(const Instruction& instruction, const Run& run);
  py::handle dying_input(const Run& run) const;
  void attach_weight(Input& input);
  py::object launch(const Run& run, py::handle target);
  py::object tensor_for_result();
  py::object write_to(const Array& target, const Run& run);
  // Drops the call's references to this run's operands. False if the launch has changed the call.
  bool let_go(const Run& run);

  bool is_repeatable_ = false;
  Numbers numbers_;
  std::vector<Input> inputs_;

  std::unique_ptr<Call> call_;      // Null for a view.
  const Kernel* kernel_ = nullptr;  // Set if it takes the call as it stands.
  bool suits_launch_ = false;
  std::unique_ptr<Launch> launch_;  // Made by the first repeat, which many calls never have.
  py::object choice_;
  uint64_t generation_ = 0;

  std::optional<PreparedView> view_;  // The result or, if there is a call, where that writes.
};

}  // namespace oarlock
