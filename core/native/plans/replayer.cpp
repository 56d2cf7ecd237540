#include "plans/replayer.h"

namespace oarlock {
namespace {

// A capture costs several runs. After one that does not pay, the next comes twice as late.
constexpr int kReplaysThatPay = 16;
constexpr int kMostPatience = 1024;

}  // namespace

void Replayer::run(const Boundary& boundary, const Run& run, uint64_t lengths,
                   const std::function<void()>& run_instructions) {
  if (is_busy_ || run.is_observed || Transcript::current() != nullptr) return run_instructions();
  const auto leave = [](bool* is_busy) { *is_busy = false; };
  const std::unique_ptr<bool, decltype(leave)> busy(&is_busy_, leave);
  is_busy_ = true;
  if (std::exchange(lengths_, lengths) != lengths) start_again();
  run_alone(boundary, run, run_instructions);
}

void Replayer::run_alone(const Boundary& boundary, const Run& run,
                         const std::function<void()>& run_instructions) {
  if (replay_ && !replay_->fits(run)) start_again();
  ++runs_;
  if (replay_) return replay_->run(run);
  note_addresses(boundary, run);
  if (runs_ <= patience_ || Transcript::is_any_open()) return run_instructions();
  runs_ = 0;
  patience_ = std::min(2 * patience_, kMostPatience);
  replay_ = Replay::of(boundary, run, moves_, run_instructions);
}

void Replayer::start_again() {
  if (replay_ && runs_ >= kReplaysThatPay) patience_ = kFewestRuns;
  runs_ = 0;
  replay_.reset();
}

void Replayer::note_addresses(const Boundary& boundary, const Run& run) {
  addresses_.resize(boundary.inputs.size());
  moves_.resize(boundary.inputs.size());
  for (size_t i = 0; i < addresses_.size(); ++i) {
    const py::handle value = slot_at(run.slots, boundary.inputs[i]);
    if (!is_tensor(value)) continue;
    const char* const earlier = std::exchange(addresses_[i], array_of(value).data);
    if (earlier != nullptr && earlier != addresses_[i]) moves_[i] = true;
  }
}

}  // namespace oarlock
