// A weight that only plans can reach. Once a kernel keeps it in a form from which it can be written
// again, its own pages go back to the system. See OarlockHost::packed.
#pragma once

#include <oarlock.h>

#include <memory>
#include <optional>

#include "runtime/array.h"

namespace oarlock {

class Sealed {
 public:
  // An input of a kernel.
  struct Reader {
    bool operator==(const Reader& other) const {
      return kernel == other.kernel && input == other.input;
    }

    const void* kernel;
    int32_t input;
  };

  // Does nothing to an array that is small, or shares its storage. Requires that no other library
  // can write to it.
  static void seal(Array& array);
  // Null unless it is sealed.
  static Sealed* of(const Storage& storage) {
    return storage ? static_cast<Sealed*>(storage.owner(destroy)) : nullptr;
  }

  Sealed(const Sealed&) = delete;
  Sealed& operator=(const Sealed&) = delete;

  // These two surround each kernel that gets it, under the GIL. If `begin` throws, no `end` is due.
  void begin(Reader reader);
  void end();

  // The rest need no GIL.
  // Brings the elements back. With `for_good` they then stay. False if there is no memory.
  bool restore(bool for_good);
  // Says that `unpack` can write `view` again from `form`, and that this reader asks before it
  // reads.
  void offer(Reader reader, const Array& view, std::shared_ptr<void> form, OarlockUnpack unpack);

 private:
  struct Packing {
    Reader reader;
    Array view;  // With no storage.
    std::shared_ptr<void> form;
    OarlockUnpack unpack;
  };

  explicit Sealed(const Array& array);
  ~Sealed();
  static void destroy(void* sealed);
  bool restore_locked(bool for_good);

  Storage memory_;
  Array::Span elements_;
  Array::Span pages_;  // Those that hold nothing else.
  int64_t kernels_ = 0;
  // One lock guards these, for all weights.
  std::optional<Packing> packing_;
  bool is_absent_ = false;
  bool stays_ = false;
};

// Comes before any read of a host array's elements but a native kernel's.
inline void require_elements(const Array& array) {
  Sealed* const sealed = Sealed::of(array.storage);
  if (sealed != nullptr && !sealed->restore(true)) throw std::bad_alloc();
}

}  // namespace oarlock
