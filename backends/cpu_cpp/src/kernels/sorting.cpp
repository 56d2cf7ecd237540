#include <cmath>
#include <utility>

#include "kernels/families.h"
#include "loops/key_sort.h"
#include "support/call.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

// Signed integers in the order of the elements. All zeros share a key, and all NaNs the largest.
template <class T>
struct Keys {
  using Key = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
  static constexpr Key kLargest = std::numeric_limits<Key>::max();
  static constexpr Key kOffset = std::is_unsigned_v<T> && sizeof(T) >= 4 ? ~kLargest : 0;

  // Most floats are within a few binades of the largest.
  static constexpr int64_t kWindow = kIsFloat<T> ? int64_t{12} << (sizeof(T) == 4 ? 23 : 52) : 0;

  Key encode(T x) const {
    if constexpr (kIsFloat<T>) return (x != x ? kLargest : mirror(bit_cast<Key>(x + 0))) ^ reverse;
    if constexpr (!kIsFloat<T>) return Key(x) ^ kOffset ^ reverse;
  }

  T decode(Key key) const {
    if constexpr (kIsFloat<T>) return bit_cast<T>(mirror(key ^ reverse));
    if constexpr (!kIsFloat<T>) return T(key ^ kOffset ^ reverse);
  }

  // Negative floats lie in the opposite order to their bits.
  static Key mirror(Key bits) { return bits < 0 ? bits ^ kLargest : bits; }

  Key reverse;  // All ones for a descending sort.
};

// One line of a tensor along the sorted axis, and room to sort it in.
template <class T, class Out, class Item>
struct Line {
  const OarlockCall* call;
  const T* input;
  Out* output;
  int64_t length;
  int64_t stride;
  Keys<T> keys;
  Item* items;

  // Calls `body(position, offset)` for each element, with a unit stride known to the compiler.
  template <class Body>
  void for_each(Body body) const {
    parallel_for(call, length, 2 * kWorkPerTask, [&](int64_t begin, int64_t end, int /*worker*/) {
      const Body local = body;  // A local cannot alias the stores, so the loops vectorise.
      if (stride == 1) {
        for (int64_t i = begin; i < end; ++i) local(i, i);
      } else {
        for (int64_t i = begin; i < end; ++i) local(i, i * stride);
      }
    });
  }
};

// Keys drop the signs of zeros and the payloads of NaNs. Restores them, in their original order.
template <class T, class Key>
void restore_equals(const Line<T, T, Key>& line, T example) {
  const Key key = line.keys.encode(example);
  const auto [first, last] = std::equal_range(line.items, line.items + line.length, key);
  int64_t place = first - line.items;
  for (int64_t i = 0; i < line.length && place < last - line.items; ++i) {
    const T x = line.input[i * line.stride];
    if (line.keys.encode(x) == key) line.output[place++ * line.stride] = x;
  }
}

template <class T, class Key>
void sort_line(const Line<T, T, Key>& line) {
  line.for_each(
      [line](int64_t i, int64_t at) { line.items[i] = line.keys.encode(line.input[at]); });
  sort_keys(line.call, line.items, line.items + line.length, line.length, Keys<T>::kWindow);
  line.for_each(
      [line](int64_t i, int64_t at) { line.output[at] = line.keys.decode(line.items[i]); });
  if constexpr (kIsFloat<T>) {
    restore_equals(line, T(0));
    restore_equals(line, std::numeric_limits<T>::quiet_NaN());
  }
}

// A counting sort, in which each chunk of the line has its own cursors.
template <class T, class Item>
void argsort_bytes(const Line<T, int64_t, Item>& line) {
  constexpr int64_t kChunks = 4;
  int64_t cursors[kChunks][256] = {};
  const auto for_each_byte = [&](auto visit) {
    parallel_each(line.call, kChunks, line.length, [&](int64_t chunk, int /*worker*/) {
      const auto [input, stride] = std::pair(line.input, line.stride);
      const auto flips = uint8_t((std::is_signed_v<T> ? 128 : 0) ^ line.keys.reverse);
      const int64_t end = line.length * (chunk + 1) / kChunks;
      for (int64_t i = line.length * chunk / kChunks; i < end; ++i)
        visit(cursors[chunk][uint8_t(input[i * stride]) ^ flips], i);
    });
  };
  for_each_byte([](int64_t& count, int64_t /*position*/) { ++count; });
  int64_t total = 0;
  for (int key = 0; key < 256; ++key) {
    for (auto& counts : cursors) total += std::exchange(counts[key], total);
  }
  for_each_byte([output = line.output, stride = line.stride](int64_t& next, int64_t position) {
    output[next++ * stride] = position;
  });
}

// Item is KeyAndPosition or, where both fit, an int64_t with the key in its upper half.
template <class T, class Item>
void argsort_line(const Line<T, int64_t, Item>& line) {
  if constexpr (sizeof(T) == 1) {
    if (line.length >= 512) return argsort_bytes(line);
  }
  constexpr bool kPacked = std::is_integral_v<Item>;
  line.for_each([line](int64_t i, int64_t at) {
    const int64_t key = line.keys.encode(line.input[at]);
    if constexpr (kPacked) line.items[i] = key * (int64_t{1} << 32) + i;
    if constexpr (!kPacked) line.items[i] = {key, i};
  });
  sort_keys(line.call, line.items, line.items + line.length, line.length,
            Keys<T>::kWindow << (kPacked ? 32 : 0));
  line.for_each([line](int64_t i, int64_t at) {
    if constexpr (kPacked) line.output[at] = line.items[i] & UINT32_MAX;
    if constexpr (!kPacked) line.output[at] = line.items[i].position;
  });
}

template <class T, class Out, class Item>
int32_t for_each_line(const OarlockCall* call, void (*sort)(const Line<T, Out, Item>&)) {
  const AroundAxis shape(*call->inputs[0], attribute(call, "axis").integer);
  const Keys<T> keys{attribute(call, "descending").integer != 0 ? -1 : 0};
  Item** const rooms = scratch<Item*>(call, call->num_threads);
  if (rooms == nullptr) return OARLOCK_MEMORY_ERROR;
  std::fill_n(rooms, call->num_threads, nullptr);
  parallel_each(
      call, shape.outer * shape.inner, 256 + 16 * shape.length, [&](int64_t line, int worker) {
        if (rooms[worker] == nullptr) rooms[worker] = scratch<Item>(call, 2 * shape.length);
        if (rooms[worker] == nullptr) return;
        const int64_t offset = line / shape.inner * shape.length * shape.inner + line % shape.inner;
        sort({call, data_of<T>(call->inputs[0]) + offset, data_of<Out>(call->outputs[0]) + offset,
              shape.length, shape.inner, keys, rooms[worker]});
      });
  return OARLOCK_OK;
}

template <class T>
int32_t sort(const OarlockCall* call) {
  return for_each_line(call, sort_line<T, typename Keys<T>::Key>);
}

template <class T>
int32_t argsort(const OarlockCall* call) {
  if constexpr (sizeof(T) <= 4) {
    if (size_of(*call->inputs[0]) <= UINT32_MAX)
      return for_each_line(call, argsort_line<T, int64_t>);
  }
  return for_each_line(call, argsort_line<T, KeyAndPosition>);
}

}  // namespace

void add_sorting(KernelTable& table) {
  table.add_each<Ordered>("sort", 0, [](auto type) { return sort<ElementOf<decltype(type)>>; });
  table.add_each<Ordered>("argsort", 0,
                          [](auto type) { return argsort<ElementOf<decltype(type)>>; });
}

}  // namespace oarlock_cpu
