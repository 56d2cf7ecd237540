#pragma once

#include <oarlock.h>

#include <atomic>
#include <memory>
#include <string>

#include "runtime/device.h"

namespace oarlock {

// A cache of what kernels derive from a constant array, as packed weights. See OarlockHost::kept.
// Its methods need no GIL, and racing threads may each add a copy. It is destroyed under the GIL.
class Kept : public std::enable_shared_from_this<Kept> {
 public:
  // `device` is where the form's memory lies, and null if the form is a Python object.
  struct Key {
    const std::string& backend;
    const char* tag;
    size_t bytes;
    const Device* device;
  };

  Kept() = default;
  Kept(const Kept&) = delete;
  Kept& operator=(const Kept&) = delete;
  ~Kept();

  // Null if there is none.
  void* find(const Key& key) const noexcept;
  std::shared_ptr<void> shared(const Key& key) const noexcept;
  void add(const Key& key, std::shared_ptr<void> contents);
  // Allocates and fills the form if there is none. Null if there is no memory.
  const void* filled(const Key& key, OarlockFill fill, void* context) noexcept;

 private:
  struct Form;

  const Form* form_for(const Key& key) const noexcept;

  std::atomic<Form*> newest_{nullptr};
};

}  // namespace oarlock
