// Gathering by indices. `take` and `embedding` read a view where it lies.
#include <atomic>

#include "kernels/families.h"
#include "loops/axes.h"
#include "loops/conversion.h"
#include "loops/tile_copy.h"
#include "support/indices.h"

namespace oarlock_cpu {
namespace {

// The axis that is indexed: slices of `bytes` bytes that begin `pitch` bytes apart.
struct Slices {
  const char* first;
  int64_t length;
  int64_t pitch;
  size_t bytes;
};

// The earliest index that is out of range is the one reported, whichever thread meets it.
struct EarliestFault {
  void note(const int64_t* bad) {
    const int64_t* known = index;
    while (bad != nullptr && (known == nullptr || bad < known) &&
           !index.compare_exchange_weak(known, bad)) {
    }
  }

  std::atomic<const int64_t*> index{nullptr};
};

// Copies the chosen slices, whose size is `Bytes` unless that is 0. Returns the first index that is
// out of range, or null.
template <size_t Bytes>
const int64_t* gather(char* target, Slices slices, const int64_t* first, const int64_t* last) {
  const size_t bytes = Bytes != 0 ? Bytes : slices.bytes;
  for (; first != last; ++first, target += bytes) {
    const int64_t index = position_of(*first, slices.length);
    if (index < 0) return first;
    std::memcpy(target, slices.first + index * slices.pitch, bytes);
  }
  return nullptr;
}

auto gather_for(size_t bytes) {
  switch (bytes) {
    case 1: return gather<1>;
    case 2: return gather<2>;
    case 4: return gather<4>;
    case 8: return gather<8>;
    default: return gather<0>;
  }
}

// The axes from `first` up to `last`, in their order, with strides as if packed and as they lie.
Axes<2> axes_among(const OarlockTensor& x, int64_t first, int64_t last) {
  Axes<2> axes;
  for (int64_t axis = first; axis < last; ++axis)
    axes.add(x.shape[axis], {product(x.shape + axis + 1, x.shape + last), x.strides[axis]});
  axes.simplify();
  return axes;
}

// A contiguous copy, whose data is null if memory ran out. `strides` is room for its strides.
OarlockTensor packed(const OarlockCall* call, const OarlockTensor& x, int64_t* strides) {
  OarlockTensor copy = x;
  for (int axis = 0; axis < x.ndim; ++axis)
    strides[axis] = product(x.shape + axis + 1, x.shape + x.ndim);
  copy.strides = strides;
  copy.data = scratch<char>(call, size_of(x) * itemsize_of(x));
  if (copy.data != nullptr) copy_tensor(call, copy, x);
  return copy;
}

// For slices that are not contiguous. Each task copies one strip of their columns, so that slices
// which interleave share the cache lines that it reads.
const int64_t* gather_strided(const OarlockCall* call, const OarlockTensor& x, int64_t axis,
                              const int64_t* chosen, int64_t count) {
  constexpr int64_t kStrip = 256;
  const Axes<2> outer = axes_among(x, 0, axis);
  Axes<2> inner = axes_among(x, axis + 1, x.ndim);
  const int64_t size = inner.size();
  const auto columns = inner.take_innermost();
  const auto rows = inner.take_innermost();
  const int itemsize = itemsize_of(x);
  const int64_t strips = ceil_div(columns.length, kStrip);
  const int64_t parts = inner.size() * strips;
  const int64_t* const bad = std::find_if(
      chosen, chosen + count, [&](int64_t index) { return position_of(index, x.shape[axis]) < 0; });
  if (bad != chosen + count) return bad;
  const int64_t work = 32 + 4 * rows.length * std::min(kStrip, columns.length);
  parallel_each(call, outer.size() * parts * count, work, [&](int64_t task, int /*worker*/) {
    const int64_t turn = task % count;
    const int64_t part = task / count % parts;
    const int64_t line = task / count / parts;
    const int64_t column = part % strips * kStrip;
    const auto [into, from] = inner.offsets(part / strips);
    // Another thread may have changed the index since it was checked.
    const int64_t position = std::max<int64_t>(position_of(chosen[turn], x.shape[axis]), 0);
    const int64_t source =
        outer.offsets(line)[1] + position * x.strides[axis] + from + column * columns.strides[1];
    const int64_t target = (line * count + turn) * size + into + column;
    copy_tile({data_of<char>(call->outputs[0]) + target * itemsize, rows.strides[0], 1},
              {data_of<char>(&x) + source * itemsize, rows.strides[1], columns.strides[1]},
              rows.length, std::min(kStrip, columns.length - column), itemsize);
  });
  return nullptr;
}

const int64_t* gather_contiguous(const OarlockCall* call, const OarlockTensor& x, int64_t axis,
                                 const int64_t* chosen, int64_t count) {
  const Axes<2> outer = axes_among(x, 0, axis);
  const int itemsize = itemsize_of(x);
  const int64_t bytes = AroundAxis(x, axis).inner * itemsize;
  const auto copy_slices = gather_for(bytes);
  EarliestFault fault;
  const auto copy_range = [&](int64_t begin, int64_t end, int /*worker*/) {
    while (begin < end) {
      const int64_t start = begin % count;
      const int64_t run = std::min(count - start, end - begin);
      const Slices slices{data_of<char>(&x) + outer.offsets(begin / count)[1] * itemsize,
                          x.shape[axis], x.strides[axis] * itemsize, size_t(bytes)};
      fault.note(copy_slices(data_of<char>(call->outputs[0]) + begin * bytes, slices,
                             chosen + start, chosen + start + run));
      begin += run;
    }
  };
  parallel_for(call, outer.size() * count, grain_for(8 + bytes / 4), copy_range);
  return fault.index;
}

bool has_contiguous_slices(OarlockTensor x, int64_t axis) {
  x.ndim -= int32_t(axis + 1);
  x.shape += axis + 1;
  x.strides += axis + 1;
  return is_contiguous(x);
}

int32_t take_slices(const OarlockCall* call, OarlockTensor x, OarlockTensor indices, int64_t axis) {
  const OarlockTensor& output = *call->outputs[0];
  int64_t strides[2][OARLOCK_MAX_RANK];
  if (!is_contiguous(indices)) indices = packed(call, indices, strides[0]);
  if (indices.data == nullptr) return OARLOCK_MEMORY_ERROR;
  const int64_t* const chosen = data_of<int64_t>(&indices);
  if (x.shape[axis] == 0) return refuse_index(call, *chosen, 0);
  // Where much of a scattered view is read, transposing all of it is quicker.
  const bool has_runs = has_contiguous_slices(x, axis) && AroundAxis(x, axis).inner > 1;
  if (!has_runs && !is_contiguous(x) && size_of(x) / 2 <= size_of(output)) {
    x = packed(call, x, strides[1]);
    if (x.data == nullptr) return OARLOCK_MEMORY_ERROR;
  }
  const auto gather_all = has_contiguous_slices(x, axis) ? gather_contiguous : gather_strided;
  if (const int64_t* bad = gather_all(call, x, axis, chosen, size_of(indices)))
    return refuse_index(call, *bad, x.shape[axis]);
  if (x.dtype.code == OARLOCK_TYPE_BOOL) copy_values(call, output, output);
  return OARLOCK_OK;
}

int32_t take(const OarlockCall* call) {
  return take_slices(call, *call->inputs[0], *call->inputs[1], attribute(call, "axis").integer);
}

// Takes one element for each index, where each of `width` neighbours has its own line.
template <size_t Bytes>
const int64_t* gather_across(char* target, Slices slices, const int64_t* first, int64_t width) {
  for (int64_t i = 0; i < width; ++i) {
    const int64_t index = position_of(first[i], slices.length);
    if (index < 0) return first + i;
    std::memcpy(target + i * Bytes, slices.first + index * slices.pitch + i * Bytes, Bytes);
  }
  return nullptr;
}

template <size_t Bytes>
int32_t take_along(const OarlockCall* call) {
  constexpr int64_t kRun = 4096;
  const OarlockTensor& output = *call->outputs[0];
  const int64_t axis = attribute(call, "axis").integer;
  const AroundAxis shape(output, axis);
  const int64_t length = call->inputs[0]->shape[axis];
  const int64_t* const indices = data_of<int64_t>(call->inputs[1]);
  if (length == 0) return refuse_index(call, *indices, 0);
  const int64_t block = shape.length * shape.inner;
  const int64_t row = shape.inner == 1 ? block : shape.inner;
  const int64_t runs = ceil_div(row, kRun);
  EarliestFault fault;
  parallel_each(
      call, size_of(output) / row * runs, 32 + 8 * std::min(row, kRun), [&](int64_t task, int) {
        const int64_t column = task % runs * kRun;
        const int64_t count = std::min(kRun, row - column);
        const int64_t at = task / runs * row + column;
        const int64_t start = at / block * length * shape.inner + (shape.inner == 1 ? 0 : column);
        const Slices slices{data_of<char>(call->inputs[0]) + start * Bytes, length,
                            shape.inner * int64_t{Bytes}, Bytes};
        char* const target = data_of<char>(&output) + at * Bytes;
        fault.note(shape.inner == 1
                       ? gather<Bytes>(target, slices, indices + at, indices + at + count)
                       : gather_across<Bytes>(target, slices, indices + at, count));
      });
  return fault.index != nullptr ? refuse_index(call, *fault.index, length) : OARLOCK_OK;
}

int32_t embedding(const OarlockCall* call) {
  return take_slices(call, *call->inputs[1], *call->inputs[0], 0);
}

}  // namespace

void add_gathering(KernelTable& table) {
  // These may touch few elements of a large tensor, so they are spared a scan of it all.
  constexpr uint32_t kFlags = OARLOCK_KERNEL_STRIDED | OARLOCK_KERNEL_BOOL_BYTES;
  table.add_for_all("take", kFlags, take);
  table.add_for_all("embedding", kFlags, embedding);
  table.add_each<AllTypes>("take_along", 0,
                           [](auto type) { return take_along<sizeof(ElementOf<decltype(type)>)>; });
}

}  // namespace oarlock_cpu
