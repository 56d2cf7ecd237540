#pragma once

#include <oarlock.h>

#include <mutex>
#include <string>
#include <vector>

namespace oarlock {

// What kernels have worked out from one unchanging array. See OarlockHost::kept.
class Kept {
 public:
  Kept() = default;
  Kept(const Kept&) = delete;
  Kept& operator=(const Kept&) = delete;
  ~Kept();

  // Needs no GIL. Null if there is no memory.
  const void* find(const char* tag, size_t bytes, OarlockFill fill, void* context) noexcept;

 private:
  struct Form {
    std::string tag;
    size_t bytes;
    void* memory;
  };

  std::mutex mutex_;
  std::vector<Form> forms_;
};

}  // namespace oarlock
