// top_positions: the first few of a sort, without sorting the rest.
#include <cmath>

#include "kernels/families.h"
#include "support/call.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

template <class T>
struct Entry {
  T value;
  int64_t position;
};

// The order of a stable sort, in which NaN is the largest.
template <bool Largest, class T>
bool precedes(T a, T b) {
  if constexpr (Largest) std::swap(a, b);
  return a < b || (std::isnan(b) && !std::isnan(a));
}

// Whether a whole vector certainly holds nothing that precedes `bound`.
template <bool Largest, class T>
bool can_skip(const T* x, T bound) {
  return xsimd::all(Largest ? load(x) <= Vec<T>(bound) : load(x) >= Vec<T>(bound));
}

// `best` is a heap of the `k` first so far, with the last of them on top.
template <bool Largest, class T>
void rank_line(const T* x, int64_t length, int64_t k, Entry<T>* best, int64_t* positions) {
  const auto is_before = [](const Entry<T>& a, const Entry<T>& b) {
    return precedes<Largest>(a.value, b.value) ||
           (!precedes<Largest>(b.value, a.value) && a.position < b.position);
  };
  for (int64_t i = 0; i < k; ++i) best[i] = {x[i], i};
  std::make_heap(best, best + k, is_before);
  for (int64_t start = k; start < length; start += kLanes<T>) {
    const int64_t end = std::min(start + kLanes<T>, length);
    if (end - start == kLanes<T> && can_skip<Largest>(x + start, best->value)) continue;
    for (int64_t i = start; i < end; ++i) {
      if (!precedes<Largest>(x[i], best->value)) continue;
      std::pop_heap(best, best + k, is_before);
      best[k - 1] = {x[i], i};
      std::push_heap(best, best + k, is_before);
    }
  }
  std::sort_heap(best, best + k, is_before);
  for (int64_t i = 0; i < k; ++i) positions[i] = best[i].position;
}

template <class T>
int32_t top_positions(const OarlockCall* call) {
  const OarlockTensor& x = *call->inputs[0];
  const int64_t length = x.shape[x.ndim - 1];
  const int64_t k = attribute(call, "k").integer;
  const auto rank =
      attribute(call, "largest").integer != 0 ? rank_line<true, T> : rank_line<false, T>;
  const int64_t room = round_up(k, 16);
  auto* const heaps = scratch<Entry<T>>(call, room * call->num_threads);
  if (heaps == nullptr) return OARLOCK_MEMORY_ERROR;
  parallel_each(call, size_of(x) / length, length + 256 * k, [&](int64_t line, int worker) {
    rank(data_of<T>(&x) + line * length, length, k, heaps + worker * room,
         data_of<int64_t>(call->outputs[0]) + line * k);
  });
  return OARLOCK_OK;
}

}  // namespace

void add_ranking(KernelTable& table) {
  table.add_each<Ordered>("top_positions", 0,
                          [](auto type) { return top_positions<ElementOf<decltype(type)>>; });
}

}  // namespace oarlock_cpu
