// resample, which gives weighted sums of a few slices along one axis, and upsample_nearest.
#include "kernels/families.h"
#include "loops/elementwise.h"
#include "support/call.h"
#include "support/indices.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

// The terms of each result. `Taps` is their number, or 0 if only `count` knows it.
template <class T, int Taps>
struct Table {
  template <class Value, class Read>
  [[gnu::always_inline]] Value sum(int64_t result, Read read) const {
    const int64_t taps = Taps > 0 ? Taps : count;
    Value total(T(0));
    for (int64_t j = result * taps; j < (result + 1) * taps; ++j) {
      total += weights[j] * read(offsets[j]);
    }
    return total;
  }

  const int64_t* offsets;
  const T* weights;
  int64_t count;
};

template <class T, int Taps>
void blend(const OarlockCall* call, AroundAxis from, int64_t results, Table<T, Taps> table) {
  const T* const x = data_of<T>(call->inputs[0]);
  T* const y = data_of<T>(call->outputs[0]);
  if (from.inner == 1) {
    parallel_each(call, from.outer, 4 * results * table.count, [=](int64_t line, int /*worker*/) {
      const T* const source = x + line * from.length;
      for (int64_t i = 0; i < results; ++i) {
        y[line * results + i] = table.template sum<T>(i, [=](int64_t at) { return source[at]; });
      }
    });
    return;
  }
  const int64_t work = (8 + from.inner) * table.count;
  parallel_each(call, from.outer * results, work, [=](int64_t row, int /*worker*/) {
    const T* const source = x + row / results * from.length * from.inner;
    const int64_t result = row % results;
    for_each_vector<T>(from.inner, [=](auto at) {
      const auto read = [=](int64_t offset) { return at.read(source + offset); };
      at.write(y + row * from.inner, table.template sum<Vec<T>>(result, read));
    });
  });
}

template <class T>
int32_t resample(const OarlockCall* call) {
  const OarlockTensor& x = *call->inputs[0];
  const OarlockTensor& positions = *call->inputs[1];
  const int64_t axis = attribute(call, "axis").integer;
  const AroundAxis from(x, axis < 0 ? axis + x.ndim : axis);
  const int64_t size = size_of(positions);
  auto* const offsets = scratch<int64_t>(call, size + 1);
  if (offsets == nullptr) return OARLOCK_MEMORY_ERROR;
  for (int64_t i = 0; i < size; ++i) {
    const int64_t index = data_of<int64_t>(&positions)[i];
    const int64_t position = position_of(index, from.length);
    if (position < 0) return refuse_index(call, index, from.length);
    offsets[i] = position * from.inner;
  }
  const T* const weights = data_of<T>(call->inputs[2]);
  const int64_t results = positions.shape[0];
  const int64_t taps = positions.shape[1];
  if (taps == 2) {
    blend<T, 2>(call, from, results, {offsets, weights, taps});
  } else if (taps == 4) {
    blend<T, 4>(call, from, results, {offsets, weights, taps});
  } else {
    blend<T, 0>(call, from, results, {offsets, weights, taps});
  }
  return OARLOCK_OK;
}

// The output is lines along the last axis that has a factor. Each repeats runs of a line of `x`.
template <class T>
int32_t upsample_nearest(const OarlockCall* call) {
  const OarlockTensor& x = *call->inputs[0];
  const OarlockTensor& y = *call->outputs[0];
  if (size_of(x) == size_of(y)) {
    copy_tensor(call, y, x);
    return OARLOCK_OK;
  }
  const int64_t* const factors = attribute(call, "factors").integers;
  int last = x.ndim - 1;
  while (factors[last] == 1) --last;
  const AroundAxis from(x, last);
  const int64_t factor = factors[last];
  const int64_t size = from.length * from.inner;
  const auto fill_line = [&](int64_t line, int /*worker*/) {
    const T* source = data_of<T>(&x);
    int64_t rest = line;
    for (int64_t axis = last - 1, pitch = size; axis >= 0; pitch *= x.shape[axis--]) {
      source += rest % y.shape[axis] / factors[axis] * pitch;
      rest /= y.shape[axis];
    }
    T* target = data_of<T>(&y) + line * size * factor;
    if (from.inner == 1 && factor == 2) {
      for (int64_t i = 0; i < size; ++i) target[2 * i] = target[2 * i + 1] = source[i];
    } else if (from.inner == 1) {
      for (int64_t i = 0; i < size; ++i) std::fill_n(target + i * factor, factor, source[i]);
    } else {
      for (const T* end = source + size; source != end; source += from.inner) {
        for (int64_t i = 0; i < factor; ++i) target = std::copy_n(source, from.inner, target);
      }
    }
  };
  parallel_each(call, size_of(y) / (size * factor), 32 + size * factor, fill_line);
  return OARLOCK_OK;
}

}  // namespace

void add_resampling(KernelTable& table) {
  table.add_each<Floats>("resample", 0,
                         [](auto type) { return resample<ElementOf<decltype(type)>>; });
  table.add_each<WithHalves<Floats>>("upsample_nearest", 0, [](auto type) {
    using T = ElementOf<decltype(type)>;
    return upsample_nearest<std::conditional_t<sizeof(T) == 2, uint16_t, BitsOf<T>>>;
  });
}

}  // namespace oarlock_cpu
