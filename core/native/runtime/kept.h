#pragma once

#include <oarlock.h>

#include <atomic>
#include <string>

namespace oarlock {

// A cache of what kernels derive from a constant array, as packed weights. See OarlockHost::kept.
class Kept {
 public:
  Kept() = default;
  Kept(const Kept&) = delete;
  Kept& operator=(const Kept&) = delete;
  ~Kept();

  // Needs no GIL. Racing threads may each fill a copy. Null if there is no memory.
  const void* find(const std::string& backend, const char* tag, size_t bytes, OarlockFill fill,
                   void* context) noexcept;

 private:
  struct Form;

  std::atomic<Form*> newest_{nullptr};
};

}  // namespace oarlock
