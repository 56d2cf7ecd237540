// bordered: a tensor with margins, written a row at a time.
#include <string_view>

#include "kernels/families.h"
#include "support/call.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kOutside = -1;

// For each position along an axis of the result, the one that it copies, or kOutside.
void find_sources(int64_t* sources, int64_t count, int64_t before, int64_t length,
                  std::string_view mode) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t at = i - before;
    if (at >= 0 && at < length) {
      sources[i] = at;
    } else if (mode == "reflect") {
      sources[i] = at < 0 ? -at : 2 * (length - 1) - at;
    } else if (mode == "replicate") {
      sources[i] = at < 0 ? 0 : length - 1;
    } else {
      sources[i] = mode == "circular" ? (at % length + length) % length : kOutside;
    }
  }
}

template <class T>
int32_t bordered(const OarlockCall* call) {
  const OarlockTensor& x = *call->inputs[0];
  const OarlockTensor& y = *call->outputs[0];
  const int64_t* const widths = attribute(call, "widths").integers;
  const int64_t* sources[OARLOCK_MAX_RANK];
  for (int64_t axis = 0; axis < y.ndim; ++axis) {
    auto* const table = scratch<int64_t>(call, y.shape[axis]);
    if (table == nullptr) return OARLOCK_MEMORY_ERROR;
    find_sources(table, y.shape[axis], widths[2 * axis], x.shape[axis],
                 attribute(call, "mode").string);
    sources[axis] = table;
  }
  const int64_t last = y.ndim - 1;
  const int64_t width = y.shape[last];
  const int64_t before = widths[2 * last];
  const int64_t length = x.shape[last];
  const T value = *data_of<T>(call->inputs[1]);
  const auto write_rows = [&](int64_t begin, int64_t end, int /*worker*/) {
    int64_t index[OARLOCK_MAX_RANK];
    for (int64_t axis = last - 1, rest = begin; axis >= 0; rest /= y.shape[axis--]) {
      index[axis] = rest % y.shape[axis];
    }
    for (T* row = data_of<T>(&y) + begin * width; begin < end; ++begin, row += width) {
      int64_t line = length > 0 ? 0 : kOutside;
      for (int64_t axis = 0; axis < last && line != kOutside; ++axis) {
        const int64_t at = sources[axis][index[axis]];
        line = at == kOutside ? kOutside : line * x.shape[axis] + at;
      }
      if (line == kOutside) {
        std::fill_n(row, width, value);
      } else {
        const T* const source = data_of<T>(&x) + line * length;
        const auto pick = [&](int64_t at) { return at == kOutside ? value : source[at]; };
        std::transform(sources[last], sources[last] + before, row, pick);
        std::copy_n(source, length, row + before);
        std::transform(sources[last] + before + length, sources[last] + width,
                       row + before + length, pick);
      }
      for (int64_t axis = last - 1; axis >= 0 && ++index[axis] == y.shape[axis]; --axis) {
        index[axis] = 0;
      }
    }
  };
  parallel_for(call, size_of(y) / width, grain_for(32 + width), write_rows);
  return OARLOCK_OK;
}

// Only the size of an element matters.
template <size_t Size>
struct Bytes {
  unsigned char values[Size];
};

}  // namespace

void add_padding(KernelTable& table) {
  table.add_each<AllTypes>(
      "bordered", 0, [](auto type) { return bordered<Bytes<sizeof(ElementOf<decltype(type)>)>>; });
}

}  // namespace oarlock_cpu
