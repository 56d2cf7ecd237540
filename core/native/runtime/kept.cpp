#include "runtime/kept.h"

#include <memory>

#include "runtime/allocator.h"

namespace oarlock {

struct Kept::Form {
  std::string backend;
  std::string tag;
  size_t bytes;
  void* memory = nullptr;
  Form* older = nullptr;
};

Kept::~Kept() {
  for (Form* next = newest_; next != nullptr;) {
    const std::unique_ptr<Form> form(next);
    free_block(form->memory, form->bytes);
    next = form->older;
  }
}

const void* Kept::find(const std::string& backend, const char* tag, size_t bytes, OarlockFill fill,
                       void* context) noexcept {
  for (const Form* form = newest_; form != nullptr; form = form->older) {
    if (form->bytes == bytes && form->tag == tag && form->backend == backend) return form->memory;
  }
  std::unique_ptr<Form> made;
  try {
    made = std::make_unique<Form>(Form{backend, tag, bytes});
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  made->memory = allocate_block(bytes);
  if (made->memory == nullptr) return nullptr;
  fill(context, made->memory);
  Form* const form = made.release();
  while (!newest_.compare_exchange_weak(form->older, form)) {
  }
  return form->memory;
}

}  // namespace oarlock
