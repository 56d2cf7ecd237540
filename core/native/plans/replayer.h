// When a plan's run is captured, and when a replay takes its place.
#pragma once

#include <functional>

#include "plans/replay.h"

namespace oarlock {

// For one set of lengths. Several threads may call it at once, and all but one of them run the
// instructions, since a replay has a single copy of its memory.
class Replayer {
 public:
  // Fills the slots of the results, by a replay or else by `run_instructions`.
  void run(const Boundary& boundary, const Run& run, uint64_t lengths,
           const std::function<void()>& run_instructions);

 private:
  static constexpr int kFewestRuns = 2;

  void run_alone(const Boundary& boundary, const Run& run,
                 const std::function<void()>& run_instructions);
  void start_again();
  void note_addresses(const Boundary& boundary, const Run& run);

  bool is_busy_ = false;
  uint64_t lengths_ = 0;
  std::unique_ptr<Replay> replay_;
  int64_t runs_ = 0;            // With no replay since the last capture; or of the replay, if any.
  int patience_ = kFewestRuns;  // The runs that come before a capture.
  std::vector<const char*> addresses_;  // Of the inputs, at the latest run with no replay.
  std::vector<bool> moves_;             // Whether each input has had several.
};

}  // namespace oarlock
