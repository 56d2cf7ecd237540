#pragma once

#include <cstdint>
#include <ostream>

#include "runtime/small_vector.h"

namespace oarlock {

// A shape, strides or a list of axes.
using Dims = SmallVector<int64_t, 5>;

// Stands for an open length, which only a run of a graph knows. Only shape inference meets it.
// The values just above it are open lengths with names: a rule that passes one on says that the
// result has that very length.
inline constexpr int64_t kUnknown = INT64_MIN;

inline bool is_unknown(int64_t length) { return length <= kUnknown + INT32_MAX; }
inline bool has_unknown(const Dims& shape) {
  return std::any_of(shape.begin(), shape.end(), is_unknown);
}
inline bool may_equal(int64_t a, int64_t b) { return a == b || is_unknown(a) || is_unknown(b); }
inline bool may_equal(const Dims& a, const Dims& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](int64_t x, int64_t y) { return may_equal(x, y); });
}

// Prints as a Python tuple.
std::ostream& operator<<(std::ostream& out, const Dims& dims);

// Requires a shape that has passed check_shape.
inline int64_t element_count(const Dims& shape) {
  int64_t count = 1;
  for (const int64_t length : shape) count *= length;
  return count;
}

// As element_count, or kUnknown.
int64_t inferred_count(const Dims& shape);
// As check_shape, but lets unknown lengths pass.
void check_inferred_shape(Dims shape, int64_t itemsize);
// Refuses too many axes, negative lengths, and sizes in bytes that 64 bits cannot hold.
void check_shape(const Dims& shape, int64_t itemsize);
Dims contiguous_strides(const Dims& shape);
// Widens `shape` to what it and `other` broadcast to. False if they do not.
bool broadcast_with(Dims& shape, const Dims& other);
bool broadcasts_to(const Dims& shape, const Dims& target);
// Counts a negative axis from the end. `name` is the argument that it came in.
int64_t normalize_axis(int64_t axis, size_t rank, const char* name);
// As above for each axis, keeping their order and refusing repeats.
void normalize_axes(Dims& axes, size_t rank, const char* name);

inline bool contains(const Dims& axes, size_t axis) {
  return std::find(axes.begin(), axes.end(), int64_t(axis)) != axes.end();
}

}  // namespace oarlock
