#include "kernels/families.h"
#include "support/call.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

// The order of `sort`, in which NaN comes last.
template <class T>
bool comes_before(T x, T y) {
  return (int{x < y} | (int{y != y} & int{x == x})) != 0;
}

// Branchless binary searches, which terminate on unsorted input too. They run side by side, since
// each step of one waits for a load.
template <bool Right, class T>
void search_block(int64_t* output, const T* values, int64_t count, const T* sorted,
                  int64_t length) {
  const auto precedes = [=](int64_t position, T value) {
    return int64_t{Right ? !comes_before(value, sorted[position])
                         : comes_before(sorted[position], value)};
  };
  std::fill_n(output, count, 0);
  if (length == 0) return;
  for (; length > 1; length -= length / 2) {
    const int64_t half = length / 2;
    for (int64_t i = 0; i < count; ++i) output[i] += half & -precedes(output[i] + half, values[i]);
  }
  for (int64_t i = 0; i < count; ++i) output[i] += precedes(output[i], values[i]);
}

template <class T>
int32_t searchsorted(const OarlockCall* call) {
  constexpr int64_t kBlock = 64;
  const int64_t size = size_of(*call->outputs[0]);
  const auto search =
      attribute(call, "right").integer != 0 ? search_block<true, T> : search_block<false, T>;
  parallel_each(call, ceil_div(size, kBlock), 64 * kBlock, [&](int64_t block, int /*worker*/) {
    const int64_t first = block * kBlock;
    search(data_of<int64_t>(call->outputs[0]) + first, data_of<T>(call->inputs[1]) + first,
           std::min(kBlock, size - first), data_of<T>(call->inputs[0]), call->inputs[0]->shape[0]);
  });
  return OARLOCK_OK;
}

template <class Tag>
int32_t repeat_positions(const OarlockCall* call) {
  const auto* const counts = data_of<Stored<Tag>>(call->inputs[0]);
  const int64_t length = call->inputs[0]->shape[0];
  int64_t* next = data_of<int64_t>(call->outputs[0]);
  int64_t* const end = next + call->outputs[0]->shape[0];
  int64_t i = 0;
  if constexpr (std::is_same_v<Tag, Bool>) {
    constexpr int64_t kStep = kLanes<uint8_t>;
    for (; i + kStep <= length; i += kStep) {
      uint64_t hits = (load(counts + i) != Vec<uint8_t>(0)).mask() & ~uint64_t{0} >> (64 - kStep);
      for (; hits != 0 && next != end; hits &= hits - 1) *next++ = i + __builtin_ctzll(hits);
    }
  }
  for (; i < length && next != end; ++i) {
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
