#include "loops/conversion.h"

#include "kernels/families.h"

namespace oarlock_cpu {
namespace {

template <class T>
constexpr uint8_t kTypeCode = std::is_same_v<T, Bool>       ? OARLOCK_TYPE_BOOL
                              : std::is_same_v<T, BFloat16> ? OARLOCK_TYPE_BFLOAT
                              : kIsComplex<T>               ? OARLOCK_TYPE_COMPLEX
                              : !std::is_integral_v<T>      ? OARLOCK_TYPE_FLOAT
                              : std::is_signed_v<T>         ? OARLOCK_TYPE_INT
                                                            : OARLOCK_TYPE_UINT;

int32_t clone(const OarlockCall* call) {
  copy_tensor(call, *call->outputs[0], *call->inputs[0]);
  return OARLOCK_OK;
}

template <class From>
int32_t astype(const OarlockCall* call) {
  const OarlockDType wanted = call->outputs[0]->dtype;
  Map map{nullptr, 1};
  AllTypes::for_each([&](auto type) {
    using To = typename decltype(type)::Tag;
    // The core refuses to drop an imaginary part.
    constexpr bool kAllowed = !kIsComplex<From> || kIsComplex<To> || std::is_same_v<To, Bool>;
    if constexpr (kAllowed && !std::is_same_v<To, From>) {
      if (wanted.code != kTypeCode<To> || wanted.bits != 8 * sizeof(Stored<To>)) return;
      map = {convert_loop<To, From>,
             Traits<To>::kIsHalf || Traits<From>::kIsHalf ? kHalfConversionCost : 1};
    }
  });
  if (map.loop == nullptr) return clone(call);
  run_map(call, map, *call->outputs[0], {call->inputs[0]});
  return OARLOCK_OK;
}

}  // namespace

void add_conversion(KernelTable& table) {
  table.add_for_all("clone", OARLOCK_KERNEL_STRIDED, clone);
  table.add_each<AllTypes>("astype", OARLOCK_KERNEL_STRIDED,
                           [](auto type) { return astype<typename decltype(type)::Tag>; });
}

}  // namespace oarlock_cpu
