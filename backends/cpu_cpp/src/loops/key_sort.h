// Sorting integer keys, to which every dtype can be mapped.
#pragma once

#include <oarlock.h>

#include <cstdint>

namespace oarlock_cpu {

// Equal keys keep their order.
struct KeyAndPosition {
  int64_t key;
  int64_t position;
};

// Sorts `items` ascending, in place. `spare` is room for as many. Item is int32_t, int64_t or
// KeyAndPosition. A `window` above 0 is a hint: few keys are smaller in size than the largest by
// more than that.
template <class Item>
void sort_keys(const OarlockCall* call, Item* items, Item* spare, int64_t count, int64_t window);

}  // namespace oarlock_cpu
