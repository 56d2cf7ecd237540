#include "loops/conversion.h"

#include "loops/vector_conversion.h"

namespace oarlock_cpu {
namespace {

template <class To, class From>
void convert_loop(void* output, const Rows& inputs, int64_t count) {
  auto* const to = static_cast<Stored<To>*>(output);
  const auto* const from = static_cast<const Stored<From>*>(inputs[0]);
  // Bools are stored as uint8, but do not convert like it.
  const int64_t done = std::is_same_v<To, Bool> ? 0 : convert_vectors(to, from, count);
  apply_to_scalars([](Stored<From> x) { return convert<To, From>(x); }, to + done, count - done,
                   from + done);
}

template <class From>
Map conversion_from(OarlockDType wanted) {
  Map map{nullptr, 1};
  AllTypes::for_each([&](auto type) {
    using To = typename decltype(type)::Tag;
    constexpr bool kAllowed = !kIsComplex<From> || kIsComplex<To> || std::is_same_v<To, Bool>;
    if constexpr (kAllowed && !std::is_same_v<To, From>) {
      if (!is_same_dtype(wanted, kDType<To>)) return;
      map = {convert_loop<To, From>,
             Traits<To>::kIsHalf || Traits<From>::kIsHalf ? kHalfConversionCost : 1};
    }
  });
  return map;
}

}  // namespace

Map conversion_map(OarlockDType from, OarlockDType to) {
  Map map{nullptr, 1};
  AllTypes::for_each([&](auto type) {
    using From = typename decltype(type)::Tag;
    if (is_same_dtype(from, kDType<From>)) map = conversion_from<From>(to);
  });
  return map;
}

void copy_values(const OarlockCall* call, const OarlockTensor& target,
                 const OarlockTensor& source) {
  if (source.dtype.code != OARLOCK_TYPE_BOOL) return copy_tensor(call, target, source);
  run_map(call, {convert_loop<Bool, uint8_t>, 1}, target, {&source});
}

Loop widening_loop(const OarlockTensor& half) {
  return half.dtype.code == OARLOCK_TYPE_BFLOAT ? convert_loop<float, BFloat16>
                                                : convert_loop<float, Float16>;
}

Loop narrowing_loop(const OarlockTensor& half) {
  return half.dtype.code == OARLOCK_TYPE_BFLOAT ? convert_loop<BFloat16, float>
                                                : convert_loop<Float16, float>;
}

}  // namespace oarlock_cpu
