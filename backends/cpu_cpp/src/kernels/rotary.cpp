// Rotary position embedding, in one pass over operands of any strides.
#include "kernels/families.h"
#include "loops/axes.h"
#include "support/call.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

// The output, x, cos and sin.
using RowAxes = Axes<4>;

template <class T>
struct Row {
  T* output;
  const T* x;
  const T* cos;
  const T* sin;
};

template <class T>
[[gnu::flatten]] void rotate_halves(Row<T> row, int64_t half) {
  for_each_vector<T>(half, [&](auto at) {
    const Vec<T> a = at.read(row.x);
    const Vec<T> b = at.read(row.x + half);
    at.write(row.output, a * at.read(row.cos) - b * at.read(row.sin));
    at.write(row.output + half, b * at.read(row.cos + half) + a * at.read(row.sin + half));
  });
}

template <class T>
[[gnu::flatten]] void rotate_neighbours(Row<T> row, int64_t length) {
  static constexpr T kSigns[] = {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1};
  static_assert(kLanes<T> <= 16);
  const Vec<T> signs = load(kSigns);
  for_each_vector<T>(length, [&](auto at) {
    const Vec<T> x = at.read(row.x);
    at.write(row.output, x * at.read(row.cos) + swap_lanes<1>(x) * signs * at.read(row.sin));
  });
}

// For rows whose elements are not adjacent.
template <class T>
void rotate_strided(Row<T> row, const RowAxes::Offsets& strides, int64_t half, bool interleaved) {
  for (int64_t pair = 0; pair < half; ++pair) {
    const int64_t i = interleaved ? 2 * pair : pair;
    const int64_t j = interleaved ? i + 1 : i + half;
    const T a = row.x[i * strides[1]];
    const T b = row.x[j * strides[1]];
    row.output[i] = a * row.cos[i * strides[2]] - b * row.sin[i * strides[3]];
    row.output[j] = b * row.cos[j * strides[2]] + a * row.sin[j * strides[3]];
  }
}

// Each tensor's stride along an axis of the output: 0 where it is broadcast.
RowAxes::Offsets strides_along(const OarlockCall* call, int axis) {
  RowAxes::Offsets strides{call->outputs[0]->strides[axis]};
  for (int i = 0; i < 3; ++i) {
    const OarlockTensor& input = *call->inputs[i];
    const int own = axis - (call->outputs[0]->ndim - input.ndim);
    strides[1 + i] = own >= 0 && input.shape[own] != 1 ? input.strides[own] : 0;
  }
  return strides;
}

template <class T>
int32_t rotary(const OarlockCall* call) {
  const OarlockTensor& output = *call->outputs[0];
  const bool interleaved = attribute(call, "interleaved").integer != 0;
  const int last = output.ndim - 1;
  const int64_t length = output.shape[last];
  const RowAxes::Offsets strides = strides_along(call, last);
  const bool is_dense = strides == RowAxes::Offsets{1, 1, 1, 1};
  RowAxes outer;
  for (int axis = 0; axis < last; ++axis) outer.add(output.shape[axis], strides_along(call, axis));
  outer.simplify();
  const RowAxes::Axis inner = outer.take_innermost();

  const auto rotate_rows = [&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t run = begin / inner.length; run * inner.length < end; ++run) {
      const RowAxes::Offsets start = outer.offsets(run);
      const int64_t stop = std::min(inner.length, end - run * inner.length);
      for (int64_t i = std::max<int64_t>(begin - run * inner.length, 0); i < stop; ++i) {
        const auto input = [&](int k) {
          return data_of<T>(call->inputs[k]) + start[1 + k] + i * inner.strides[1 + k];
        };
        const Row<T> row{data_of<T>(&output) + start[0] + i * inner.strides[0], input(0), input(1),
                         input(2)};
        if (!is_dense) {
          rotate_strided(row, strides, length / 2, interleaved);
        } else if (interleaved) {
          rotate_neighbours(row, length);
        } else {
          rotate_halves(row, length / 2);
        }
      }
    }
  };
  parallel_for(call, outer.size() * inner.length, grain_for(16 + 2 * length), rotate_rows);
  return OARLOCK_OK;
}

}  // namespace

void add_rotary(KernelTable& table) {
  Floats::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    table.add("fused_rotary", kDTypeName<T>, OARLOCK_KERNEL_STRIDED, rotary<T>);
  });
}

}  // namespace oarlock_cpu
