#pragma once

#include <oarlock.h>

#include <memory>
#include <string>

namespace oarlock {

// One device of a kind of place, or the host. Never destroyed, so its address identifies it.
struct Device {
  // Throws if the place has no such device.
  static Device* open(const OarlockPlace& place, int32_t index, std::string name);

  bool is_host() const { return place == nullptr; }

  // These are not for the host. Each throws what the place reports, but `free` and `drain`.
  void* allocate(size_t bytes) const;
  void free(void* data, size_t bytes) const;
  void upload(void* target, const void* source, size_t bytes) const;
  void download(void* target, const void* source, size_t bytes) const;
  // Waits for all work, and raises the failure of a kernel that has run since the last check.
  void synchronize() const;
  // Waits for all work, and leaves any failure for the next check.
  void drain() const;
  // Makes another library's stream wait for the work queued so far.
  void lead(void* other_stream) const;

  // See OarlockPlace::capture. A graph is discarded with its last reference.
  using Graph = std::shared_ptr<void>;
  bool can_capture() const { return !is_host() && place->capture != nullptr; }
  Graph capture(OarlockQueue queue, void* context) const;
  void replay(const Graph& graph) const;

  const OarlockPlace* place;
  OarlockDevice id;
  void* stream;
  std::string name;
  void* object;           // The Place that users see.
  bool has_int64 = true;  // Otherwise its tensors hold int32 where others' hold int64.
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): so short a string is not allocated.
inline Device host_device{nullptr, {OARLOCK_DEVICE_CPU, 0}, nullptr, "cpu", nullptr};
// Until a device is opened every tensor is on the host, and calls skip all checks of places.
inline bool any_device_is_open = false;

}  // namespace oarlock
