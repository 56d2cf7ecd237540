#include "runtime/kept.h"

#include <algorithm>

#include "runtime/allocator.h"

namespace oarlock {

Kept::~Kept() {
  for (const Form& form : forms_) free_block(form.memory, form.bytes);
}

const void* Kept::find(const char* tag, size_t bytes, OarlockFill fill, void* context) noexcept {
  const std::lock_guard lock(mutex_);
  for (const Form& form : forms_) {
    if (form.bytes == bytes && form.tag == tag) return form.memory;
  }
  void* memory = bytes > 0 ? allocate_block(bytes) : nullptr;
  if (memory == nullptr) return nullptr;
  try {
    forms_.push_back({tag, bytes, memory});
  } catch (const std::bad_alloc&) {
    free_block(memory, bytes);
    return nullptr;
  }
  fill(context, memory);
  return memory;
}

}  // namespace oarlock
