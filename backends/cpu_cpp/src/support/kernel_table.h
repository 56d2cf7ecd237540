#pragma once

#include <oarlock.h>

#include <string_view>
#include <vector>

#include "support/types.h"

namespace oarlock_cpu {

using KernelFunction = int32_t (*)(const OarlockCall*);

struct KernelTable {
  [[gnu::noinline]] void add(const char* op, const char* dtype, uint32_t flags, KernelFunction run,
                             const void* user_data = nullptr) {
    kernels.push_back({sizeof(OarlockKernel), op, dtype, flags, run, nullptr, user_data});
  }

  // Adds `select(Type<T>{})` for each T of the list.
  template <class List, class Select>
  void add_each(const char* op, uint32_t flags, Select select) {
    List::for_each(
        [&](auto type) { add(op, kDTypeName<typename decltype(type)::Tag>, flags, select(type)); });
  }

  // For a kernel that only moves elements, and so serves every dtype.
  void add_for_all(const char* op, uint32_t flags, KernelFunction run) {
    add_each<AllTypes>(op, flags, [&](auto /*type*/) { return run; });
  }

  // Null if there is none. Adding a kernel may move it.
  const OarlockKernel* find(std::string_view op, std::string_view dtype) const {
    for (const OarlockKernel& kernel : kernels) {
      if (kernel.op == op && kernel.dtype == dtype) return &kernel;
    }
    return nullptr;
  }

  std::vector<OarlockKernel> kernels;
};

// Within a generic lambda, the element type that its Type<T> parameter stands for.
template <class TypeObject>
using ElementOf = typename TypeObject::Element;

}  // namespace oarlock_cpu
