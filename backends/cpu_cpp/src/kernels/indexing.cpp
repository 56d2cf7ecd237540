// Scattering and joining.
#include "kernels/families.h"
#include "loops/conversion.h"
#include "loops/search.h"
#include "support/copy_bytes.h"
#include "support/indices.h"

namespace oarlock_cpu {
namespace {

// Finds the positions that are chosen so often that a total in single precision would drift. It
// looks at one index of each run, at a scattered offset, so that no period hides a position.
class Crowded {
 public:
  // Returns false if memory ran out.
  bool find(const OarlockCall* call, const int64_t* indices, int64_t count, int64_t length) {
    constexpr int64_t kLongestChain = 1024;
    constexpr int64_t kRun = 32;
    if (count <= kLongestChain) return true;
    tallies_ = scratch<int32_t>(call, length);
    positions = scratch<int64_t>(call, count / kLongestChain);
    if (tallies_ == nullptr || positions == nullptr) return false;
    std::fill_n(tallies_, length, 0);
    for (int64_t run = 0; run < count / kRun; ++run) {
      const auto offset = int64_t((uint64_t(run) * 0x9E3779B97F4A7C15 >> 32) * kRun >> 32);
      const int64_t position = position_of(indices[run * kRun + offset], length);
      if (position < 0 || tallies_[position] < 0) continue;
      if (++tallies_[position] > kLongestChain / kRun) {
        tallies_[position] = int32_t(~size);
        positions[size++] = position;
      }
    }
    return true;
  }

  // Its place in `positions`, or a negative number.
  int64_t place_of(int64_t position) const { return size > 0 ? ~tallies_[position] : -1; }

  int64_t* positions = nullptr;
  int64_t size = 0;

 private:
  int32_t* tallies_ = nullptr;  // For a crowded position, the complement of its place.
};

// Returns the first index that is out of range, or null.
template <class Total, class T>
const int64_t* add_elements(Total* sums, int64_t length, const T* terms, const int64_t* indices,
                            int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t position = position_of(indices[i], length);
    if (position < 0) return indices + i;
    sums[position] += terms[i];
  }
  return nullptr;
}

// For slices of one element. If `is_wide`, each whole line is added up in Total.
template <class T, class Total>
int32_t add_to_lines(const OarlockCall* call, const AroundAxis& shape, bool is_wide) {
  const int64_t* const indices = data_of<int64_t>(call->inputs[1]);
  const int64_t count = call->inputs[1]->shape[0];
  const int64_t room = is_wide ? round_up(shape.length, 8) : 0;
  Total* const memory = is_wide ? scratch<Total>(call, room * call->num_threads) : nullptr;
  if (is_wide && memory == nullptr) return OARLOCK_MEMORY_ERROR;
  parallel_each(call, shape.outer, 8 * count, [&](int64_t line, int worker) {
    T* const sums = data_of<T>(call->outputs[0]) + line * shape.length;
    const T* const terms = data_of<T>(call->inputs[2]) + line * count;
    const int64_t* bad = nullptr;
    if (!is_wide) {
      bad = add_elements(sums, shape.length, terms, indices, count);
    } else if constexpr (!std::is_integral_v<T>) {
      Total* const totals = memory + worker * room;
      std::copy_n(sums, shape.length, totals);
      bad = add_elements(totals, shape.length, terms, indices, count);
      std::transform(totals, totals + shape.length, sums, [](Total total) { return T(total); });
    }
    if (bad != nullptr) refuse_index(call, *bad, shape.length);
  });
  return OARLOCK_OK;
}

// Threads divide the columns, never the indices, so repeated indices accumulate in order.
template <class T>
int32_t index_add(const OarlockCall* call) {
  constexpr int64_t kStrip = 256;
  constexpr int64_t kAhead = 8;
  const OarlockTensor& output = *call->outputs[0];
  copy_tensor(call, output, *call->inputs[0]);
  const AroundAxis shape(output, attribute(call, "axis").integer);
  const int64_t* const indices = data_of<int64_t>(call->inputs[1]);
  const int64_t count = call->inputs[1]->shape[0];
  const int64_t strips = ceil_div(shape.inner, kStrip);
  const int64_t widest = std::min(shape.inner, kStrip);

  constexpr bool kDrifts = std::is_same_v<T, float> || std::is_same_v<T, std::complex<float>>;
  using Total = std::conditional_t<kIsComplex<T>, std::complex<double>, double>;
  Crowded crowded;
  if (kDrifts && !crowded.find(call, indices, count, shape.length)) return OARLOCK_MEMORY_ERROR;
  if (shape.inner == 1 && (crowded.size == 0 || shape.length <= count))
    return add_to_lines<T, Total>(call, shape, crowded.size > 0);
  const int64_t room = crowded.size * widest;
  Total* const memory = room > 0 ? scratch<Total>(call, room * call->num_threads) : nullptr;
  if (room > 0 && memory == nullptr) return OARLOCK_MEMORY_ERROR;

  parallel_each(call, shape.outer * strips, count * (8 + widest), [&](int64_t task, int worker) {
    const int64_t outer = task / strips;
    const int64_t column = task % strips * kStrip;
    const int64_t width = std::min(kStrip, shape.inner - column);
    const auto sums_at = [&](int64_t position) {
      return data_of<T>(&output) + (outer * shape.length + position) * shape.inner + column;
    };
    const auto add = [width](auto* __restrict sums, const T* terms) {
      if (width == 1) return void(*sums += *terms);
      for (int64_t j = 0; j < width; ++j) sums[j] += terms[j];
    };
    Total* const totals = memory + worker * room;
    for (int64_t place = 0; kDrifts && place < crowded.size; ++place)
      std::copy_n(sums_at(crowded.positions[place]), width, totals + place * width);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t position = position_of(indices[i], shape.length);
      if (position < 0) return void(refuse_index(call, indices[i], shape.length));
      // The processor cannot foresee which slices come next.
      const int64_t later = position_of(indices[std::min(i + kAhead, count - 1)], shape.length);
      for (int64_t j = 0; later >= 0 && j < width; j += kLine<T>)
        __builtin_prefetch(sums_at(later) + j, 1);
      const T* terms = data_of<T>(call->inputs[2]) + (outer * count + i) * shape.inner + column;
      if (const int64_t place = kDrifts ? crowded.place_of(position) : -1; place >= 0) {
        add(totals + place * width, terms);
      } else {
        add(sums_at(position), terms);
      }
    }
    for (int64_t place = 0; kDrifts && place < crowded.size; ++place) {
      std::transform(totals + place * width, totals + (place + 1) * width,
                     sums_at(crowded.positions[place]), [](Total total) { return T(total); });
    }
  });
  return OARLOCK_OK;
}

// Writes in the order of the indices, so the last of repeated ones wins.
template <size_t Bytes>
void scatter(char* target, int64_t length, const char* source, size_t bytes, const int64_t* first,
             const int64_t* last) {
  if constexpr (Bytes != 0) bytes = Bytes;
  for (; first != last; ++first, source += bytes) {
    // Another thread may have changed the index since it was checked.
    const int64_t position = position_of(*first, length);
    if (position >= 0) std::memcpy(target + position * bytes, source, bytes);
  }
}

// The output may alias any input, so the indices and values are copied first if it does.
int32_t index_copy(const OarlockCall* call) {
  const OarlockTensor& output = *call->outputs[0];
  const AroundAxis shape(output, attribute(call, "axis").integer);
  const int64_t count = call->inputs[1]->shape[0];
  const int64_t* indices = data_of<int64_t>(call->inputs[1]);
  const auto is_bad = [length = shape.length](int64_t i) { return i < -length || i >= length; };
  if (count > 0 && any_element<int64_t>(call, *call->inputs[1], is_bad)) {
    return refuse_index(call, *std::find_if(indices, indices + count - 1, is_bad), shape.length);
  }
  if (indices == output.data) {
    int64_t* const copy = scratch<int64_t>(call, count);
    if (copy == nullptr) return OARLOCK_MEMORY_ERROR;
    indices = std::copy_n(indices, count, copy) - count;
  }
  const int64_t bytes = shape.inner * itemsize_of(output);
  OarlockTensor value = *call->inputs[2];
  if (value.data == output.data || (value.dtype.code == OARLOCK_TYPE_BOOL && count > 0)) {
    value.data = scratch<char>(call, shape.outer * count * bytes);
    if (value.data == nullptr) return OARLOCK_MEMORY_ERROR;
    copy_values(call, value, *call->inputs[2]);
  }
  if (call->inputs[0]->data != output.data) copy_values(call, output, *call->inputs[0]);
  const auto copy_slices = bytes == 4 ? scatter<4> : bytes == 8 ? scatter<8> : scatter<0>;
  parallel_each(call, shape.outer, count * (8 + bytes / 4), [&](int64_t outer, int /*worker*/) {
    copy_slices(data_of<char>(&output) + outer * shape.length * bytes, shape.length,
                data_of<char>(&value) + outer * count * bytes, bytes, indices, indices + count);
  });
  return OARLOCK_OK;
}

// Writes the output in order, each line of it from a line of every input. So no cache line is
// visited twice, and threads start once however many inputs there are.
void concat_by_lines(const OarlockCall* call, int64_t axis) {
  const AroundAxis whole(*call->outputs[0], axis);
  const int64_t slice = whole.inner * itemsize_of(*call->outputs[0]);
  const int64_t line_bytes = whole.length * slice;
  parallel_each(call, whole.outer, line_bytes / 4, [&](int64_t line, int /*worker*/) {
    char* target = data_of<char>(call->outputs[0]) + line * line_bytes;
    for (int32_t i = 0; i < call->num_inputs; ++i) {
      const int64_t bytes = call->inputs[i]->shape[axis] * slice;
      copy_bytes(target, data_of<char>(call->inputs[i]) + line * bytes, bytes);
      target += bytes;
    }
  });
}

int32_t concat(const OarlockCall* call) {
  constexpr int64_t kEnoughLines = 8;  // To share among threads.
  constexpr int64_t kLongCopy = 16;    // Bytes. Shorter ones are better made down the columns.
  const int64_t axis = attribute(call, "axis").integer;
  const int64_t lines = AroundAxis(*call->outputs[0], axis).outer;
  const int64_t bytes = size_of(*call->outputs[0]) * itemsize_of(*call->outputs[0]);
  if ((lines >= kEnoughLines || bytes < kWorkPerTask) &&
      bytes / lines >= call->num_inputs * kLongCopy &&
      std::all_of(call->inputs, call->inputs + call->num_inputs,
                  [](const OarlockTensor* input) { return is_contiguous(*input); })) {
    concat_by_lines(call, axis);
    return OARLOCK_OK;
  }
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
  table.add_each<WithComplex<Reals>>(
      "index_add", 0, [](auto type) { return index_add<ElementOf<decltype(type)>>; });
  // It may touch few elements of a large tensor, so it is spared a scan of it all.
  table.add_for_all("index_copy", OARLOCK_KERNEL_IN_PLACE | OARLOCK_KERNEL_BOOL_BYTES, index_copy);
  table.add_for_all("concat", OARLOCK_KERNEL_STRIDED, concat);
}

}  // namespace oarlock_cpu
