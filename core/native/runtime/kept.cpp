#include "runtime/kept.h"

#include "runtime/allocator.h"

namespace oarlock {
namespace {

std::shared_ptr<void> memory_on(const Device& device, size_t bytes) {
  if (!device.is_host()) {
    return {device.allocate(bytes), [&device, bytes](void* data) { device.free(data, bytes); }};
  }
  void* block = allocate_block(bytes);
  if (block == nullptr) return nullptr;
  return {block, [bytes](void* data) { free_block(data, bytes); }};
}

}  // namespace

struct Kept::Form {
  std::string backend;
  std::string tag;
  size_t bytes;
  const Device* device;
  std::shared_ptr<void> contents;
  Form* older = nullptr;
};

Kept::~Kept() {
  for (Form* next = newest_; next != nullptr;) {
    const std::unique_ptr<Form> form(next);
    next = form->older;
  }
}

const Kept::Form* Kept::form_for(const Key& key) const noexcept {
  for (const Form* form = newest_; form != nullptr; form = form->older) {
    if (form->bytes == key.bytes && form->device == key.device && form->tag == key.tag &&
        form->backend == key.backend) {
      return form;
    }
  }
  return nullptr;
}

void* Kept::find(const Key& key) const noexcept {
  const Form* const form = form_for(key);
  return form != nullptr ? form->contents.get() : nullptr;
}

std::shared_ptr<void> Kept::shared(const Key& key) const noexcept {
  const Form* const form = form_for(key);
  return form != nullptr ? form->contents : nullptr;
}

void Kept::add(const Key& key, std::shared_ptr<void> contents) {
  auto* const form = new Form{key.backend, key.tag, key.bytes, key.device, std::move(contents)};
  while (!newest_.compare_exchange_weak(form->older, form)) {
  }
}

const void* Kept::filled(const Key& key, OarlockFill fill, void* context) noexcept {
  if (const void* found = find(key)) return found;
  try {
    const std::shared_ptr<void> memory = memory_on(*key.device, key.bytes);
    if (!memory) return nullptr;
    fill(context, memory.get());
    add(key, memory);
    return memory.get();
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace oarlock
