#include "kernels/families.h"
#include "support/call.h"

namespace oarlock_cpu {
namespace {

// The order of `sort`, in which NaN comes last.
template <class T>
bool comes_before(T x, T y) {
  return x < y || (y != y && x == x);
}

// Branchless binary search, which terminates on unsorted input too.
template <class T, class Precedes>
int64_t count_leading(const T* first, int64_t length, Precedes precedes) {
  if (length == 0) return 0;
  const T* base = first;
  for (; length > 1; length -= length / 2) base += precedes(base[length / 2]) ? length / 2 : 0;
  return base - first + precedes(*base);
}

template <class T>
int32_t searchsorted(const OarlockCall* call) {
  const T* const sorted = data_of<T>(call->inputs[0]);
  const int64_t length = call->inputs[0]->shape[0];
  const T* const values = data_of<T>(call->inputs[1]);
  int64_t* const output = data_of<int64_t>(call->outputs[0]);
  const bool right = attribute(call, "right").integer != 0;
  parallel_each(call, size_of(*call->outputs[0]), 128, [&](int64_t i, int /*worker*/) {
    const T value = values[i];
    output[i] = right ? count_leading(sorted, length, [=](T x) { return !comes_before(value, x); })
                      : count_leading(sorted, length, [=](T x) { return comes_before(x, value); });
  });
  return OARLOCK_OK;
}

template <class Tag>
int32_t repeat_positions(const OarlockCall* call) {
  const auto* const counts = data_of<Stored<Tag>>(call->inputs[0]);
  const int64_t length = call->inputs[0]->shape[0];
  int64_t* next = data_of<int64_t>(call->outputs[0]);
  int64_t* const end = next + call->outputs[0]->shape[0];
  for (int64_t i = 0; i < length && next != end; ++i) {
    if constexpr (std::is_same_v<Tag, Bool>) {
      *next = i;  // Overwritten if it is not wanted, which is quicker than a branch.
      next += counts[i] != 0;
    } else {
      next = std::fill_n(next, std::min<int64_t>(counts[i], end - next), i);
    }
  }
  std::fill(next, end, length);
  return OARLOCK_OK;
}

}  // namespace

void add_searching(KernelTable& table) {
  table.add_each<Ordered>("searchsorted", 0,
                          [](auto type) { return searchsorted<ElementOf<decltype(type)>>; });
  table.add_each<Types<Bool, int64_t>>("repeat_positions", 0, [](auto type) {
    return repeat_positions<typename decltype(type)::Tag>;
  });
}

}  // namespace oarlock_cpu
