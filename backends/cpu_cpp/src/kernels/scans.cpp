// Running sums and products, accumulated in 64 bits.
#include "kernels/families.h"
#include "support/call.h"
#include "support/complex.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kColumns = 256;   // Scanned side by side.
constexpr int64_t kFewColumns = 6;  // Up to this many, accumulators stay in registers.

// Lines that begin `gap` elements apart, and whose own elements are `stride` apart.
struct Lines {
  int64_t count;
  int64_t gap;
  int64_t length;
  int64_t stride;
};

// A scan is latency-bound, so two lines take little longer than one.
template <class Out, class T, class Total, class Step>
[[gnu::noinline]] void scan_lines(Out* __restrict output, const T* __restrict x, Lines lines,
                                  Total identity, Step step) {
  auto [count, gap, length, stride] = lines;
  for (; count >= 2; count -= 2, x += 2 * gap, output += 2 * gap) {
    Total totals[] = {identity, identity};
    for (int64_t i = 0; i != length * stride; i += stride) {
      output[i] = step(totals[0], x[i]);
      output[gap + i] = step(totals[1], x[gap + i]);
    }
  }
  if (count == 0) return;
  Total total = identity;
  for (int64_t i = 0; i != length * stride; i += stride) output[i] = step(total, x[i]);
}

template <bool IsProduct, class Tag, class Out>
int32_t scan_into(const OarlockCall* call) {
  using T = Stored<Tag>;
  using Total = std::conditional_t<kIsComplex<T>, std::complex<double>,
                                   std::conditional_t<kIsFloat<T>, double, uint64_t>>;
  const AroundAxis shape(*call->inputs[0], attribute(call, "axis").integer);
  const auto step = [](Total& total, T x) {
    const Total term = std::is_same_v<Tag, Bool> ? Total(x != T(0)) : Total(x);
    total = IsProduct ? times(total, term) : total + term;
    return std::is_same_v<Tag, Bool> && sizeof(Out) == 1 ? Out(total != Total(0)) : Out(total);
  };
  const Total identity = IsProduct ? Total(1) : -Total(0);
  if (shape.inner == 1) {
    const auto scan_range = [&](int64_t begin, int64_t end, int /*worker*/) {
      const int64_t first = begin * shape.length;
      scan_lines(data_of<Out>(call->outputs[0]) + first, data_of<T>(call->inputs[0]) + first,
                 {end - begin, shape.length, shape.length, 1}, identity, step);
    };
    parallel_for(call, shape.outer, grain_for(4 * shape.length), scan_range);
    return OARLOCK_OK;
  }
  const int64_t strips = ceil_div(shape.inner, kColumns);
  const int64_t work = 2 * shape.length * std::min(shape.inner, kColumns);
  parallel_each(call, shape.outer * strips, work, [&](int64_t task, int /*worker*/) {
    const int64_t column = task % strips * kColumns;
    const int64_t first = task / strips * shape.length * shape.inner + column;
    const T* __restrict x = data_of<T>(call->inputs[0]) + first;
    Out* __restrict output = data_of<Out>(call->outputs[0]) + first;
    const int64_t width = std::min(kColumns, shape.inner - column);
    if (shape.inner <= kFewColumns)
      return scan_lines(output, x, {width, 1, shape.length, width}, identity, step);
    Total totals[kColumns];
    std::fill_n(totals, width, identity);
    for (int64_t i = 0; i < shape.length; ++i, x += shape.inner, output += shape.inner) {
      for (int64_t j = 0; j < width; ++j) output[j] = step(totals[j], x[j]);
    }
  });
  return OARLOCK_OK;
}

// Integers widen to 64 bits unless their own dtype was asked for.
template <bool IsProduct, class Tag>
int32_t scan(const OarlockCall* call) {
  if constexpr (std::is_integral_v<Stored<Tag>>) {
    if (itemsize_of(*call->outputs[0]) == 8) return scan_into<IsProduct, Tag, uint64_t>(call);
  }
  return scan_into<IsProduct, Tag, Stored<Tag>>(call);
}

}  // namespace

void add_scans(KernelTable& table) {
  table.add_each<WithComplex<Ordered>>(
      "cumulative_sum", 0, [](auto type) { return scan<false, typename decltype(type)::Tag>; });
  table.add_each<WithComplex<Ordered>>(
      "cumulative_prod", 0, [](auto type) { return scan<true, typename decltype(type)::Tag>; });
}

}  // namespace oarlock_cpu
