// Ops that only move elements, and so serve every dtype.
#include <atomic>
#include <cinttypes>
#include <cstdio>

#include "kernels/families.h"
#include "loops/elementwise.h"

namespace oarlock_cpu {
namespace {

// Copies the chosen slices, each of `Bytes` bytes or, if that is 0, of `bytes`. Returns the first
// index that is out of range, or null.
template <size_t Bytes>
const int64_t* gather(char* target, const char* source, int64_t length, size_t bytes,
                      const int64_t* first, const int64_t* last) {
  if constexpr (Bytes != 0) bytes = Bytes;
  for (; first != last; ++first, target += bytes) {
    const int64_t given = *first;
    const int64_t index = given + (given < 0 ? length : 0);
    if (uint64_t(index) >= uint64_t(length)) return first;
    std::memcpy(target, source + index * bytes, bytes);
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

int32_t take_slices(const OarlockCall* call, const OarlockTensor& x, const OarlockTensor& indices,
                    int64_t axis) {
  const AroundAxis shape(x, axis);
  const int64_t* const chosen = data_of<int64_t>(&indices);
  const int64_t count = size_of(indices);
  const int64_t bytes = shape.inner * itemsize_of(x);
  const auto copy_slices = gather_for(bytes);
  std::atomic<const int64_t*> first_bad{chosen + count};
  const auto copy_range = [&](int64_t begin, int64_t end, int /*worker*/) {
    while (begin < end) {
      const int64_t start = begin % count;
      const int64_t run = std::min(count - start, end - begin);
      const int64_t* bad = copy_slices(data_of<char>(call->outputs[0]) + begin * bytes,
                                       data_of<char>(&x) + begin / count * shape.length * bytes,
                                       shape.length, bytes, chosen + start, chosen + start + run);
      // The earliest is the one reported, whichever thread meets it.
      const int64_t* known = first_bad;
      while (bad != nullptr && bad < known && !first_bad.compare_exchange_weak(known, bad)) {
      }
      begin += run;
    }
  };
  parallel_for(call, shape.outer * count, grain_for(8 + bytes / 4), copy_range);
  if (first_bad == chosen + count) return OARLOCK_OK;
  char message[128];
  std::snprintf(message, sizeof message,
                "index %" PRId64 " is out of range for an axis of length %" PRId64,
                *first_bad.load(), shape.length);
  return call->host->fail(call, OARLOCK_INDEX_ERROR, message);
}

int32_t take(const OarlockCall* call) {
  return take_slices(call, *call->inputs[0], *call->inputs[1], attribute(call, "axis").integer);
}

int32_t embedding(const OarlockCall* call) {
  return take_slices(call, *call->inputs[1], *call->inputs[0], 0);
}

int32_t concat(const OarlockCall* call) {
  const int64_t axis = attribute(call, "axis").integer;
  OarlockTensor part = *call->outputs[0];
  for (int32_t i = 0; i < call->num_inputs; ++i) {
    part.shape = call->inputs[i]->shape;
    copy_tensor(call, part, *call->inputs[i]);
    part.data = data_of<char>(&part) + part.shape[axis] * part.strides[axis] * itemsize_of(part);
  }
  return OARLOCK_OK;
}

}  // namespace

void add_indexing(KernelTable& table) {
  table.add_for_all("take", 0, take);
  table.add_for_all("embedding", 0, embedding);
  table.add_for_all("concat", OARLOCK_KERNEL_STRIDED, concat);
}

}  // namespace oarlock_cpu
