// The kernels that one thread calls on one device, with the memory that each of them uses.
#pragma once

#include <deque>
#include <thread>
#include <unordered_map>

#include "dispatch/kernel.h"

namespace oarlock {

// It keeps alive none of the memory that is allocated meanwhile, so the run goes as any other.
// All of its methods need the GIL.
class Transcript {
 public:
  static constexpr size_t kNone = SIZE_MAX;

  // One storage.
  struct Block {
    char* start = nullptr;
    size_t bytes = 0;
    bool is_new = false;  // Whether it was allocated meanwhile. If not, its extent is unknown.
    Storage held;         // Set if its contents came from elsewhere: it is old, or was uploaded.
    bool is_written = false;
    size_t first_step = kNone;
    size_t last_step = kNone;
  };

  struct Step {
    // Calls `visit(array)` for each array on the device.
    template <class Visit>
    void for_each_array(Visit visit) {
      for (Array& output : outputs) visit(output);
      for (Operand& operand : call.operands) {
        const bool is_host_scalar =
            operand.array.storage && operand.array.storage.device().is_host();
        if (operand.is_given() && !is_host_scalar) visit(operand.array);
      }
    }

    const Kernel* kernel;
    Call call;  // Its arrays on the device have no storage, and neither have the outputs.
    std::vector<Array> outputs;
    std::vector<size_t> blocks;  // For each array, in the order of `for_each_array`.
  };

  static bool is_any_open() { return open_ != nullptr; }
  // The one that follows this thread, if any.
  static Transcript* current() {
    return open_ != nullptr && open_->thread_ == std::this_thread::get_id() ? open_ : nullptr;
  }
  // For anything that a device could not do again without the host.
  static void spoil_current() {
    if (Transcript* transcript = current()) transcript->is_spoilt_ = true;
  }

  // Follows this thread until it is closed or destroyed. Requires that no other is open.
  explicit Transcript(const Device& device);
  Transcript(const Transcript&) = delete;
  Transcript& operator=(const Transcript&) = delete;
  ~Transcript() { close(); }
  void close();

  void note_call(const Kernel& kernel, const Call& call, const Array* outputs);
  // Takes the new memory that an upload or a download fills.
  void note_transfer(const Storage& target);

  bool is_spoilt() const { return is_spoilt_; }
  // Its position in `blocks`, where it is added if need be.
  size_t block_of(const Storage& storage);

  std::vector<Block> blocks;
  std::deque<Step> steps;
  std::vector<std::shared_ptr<Kept>> kept;  // What the kernels have derived from weights.

 private:
  static void note_allocation(const Storage& storage, char* data, size_t bytes);

  static inline Transcript* open_ = nullptr;

  const Device& device_;
  std::thread::id thread_ = std::this_thread::get_id();
  bool is_spoilt_ = false;
  std::unordered_map<const void*, size_t> positions_;  // By a storage's identity.
};

}  // namespace oarlock
