#include "dispatch/bool_bytes.h"

#include <cstring>

namespace oarlock {
namespace {

bool has_no_high_bits(Array::Span span) {
  constexpr uint64_t kHighBits = 0xFEFEFEFEFEFEFEFE;
  uint64_t seen[4] = {};
  size_t done = 0;
  for (; done + sizeof seen <= span.bytes; done += sizeof seen) {
    uint64_t words[4];
    std::memcpy(words, span.first + done, sizeof words);
    for (int i = 0; i < 4; ++i) seen[i] |= words[i];
  }
  for (; done < span.bytes; ++done) seen[0] |= uint8_t(span.first[done]);
  return ((seen[0] | seen[1] | seen[2] | seen[3]) & kHighBits) == 0;
}

// Writes the elements from `first` on in order, and returns the end of what it wrote.
char* pack_truths(char* target, const Array& source, const char* first, size_t axis) {
  if (axis == source.rank()) {
    *target = char(*first != 0);
    return target + 1;
  }
  const int64_t length = source.shape[axis];
  const int64_t stride = source.strides[axis];
  if (axis + 1 == source.rank()) {
    for (int64_t i = 0; i < length; ++i) target[i] = char(first[i * stride] != 0);
    return target + length;
  }
  for (int64_t i = 0; i < length; ++i) {
    target = pack_truths(target, source, first + i * stride, axis + 1);
  }
  return target;
}

Array without_repeats(Array array) {
  for (size_t axis = 0; axis < array.rank(); ++axis) {
    if (array.strides[axis] == 0) array.shape[axis] = 1;
  }
  return array;
}

}  // namespace

bool holds_only_0_and_1(const Array& array) {
  if (array.size() == 0) return true;
  // Reading the gaps too is quicker than copying, unless they are wide.
  constexpr size_t kWidestGaps = 16;
  const Array::Span span = array.span();
  return span.bytes / kWidestGaps <= size_t(array.size()) && has_no_high_bits(span);
}

Array normalised_bools(const Array& array) {
  if (holds_only_0_and_1(array)) return array;
  const Array distinct = without_repeats(array);
  Array copy = Array::allocate(distinct.shape, DType::Bool);
  pack_truths(copy.data, distinct, distinct.data, 0);
  copy.broadcast(array.shape);
  return copy;
}

}  // namespace oarlock
