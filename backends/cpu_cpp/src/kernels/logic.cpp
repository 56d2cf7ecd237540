#include <cmath>

#include "kernels/families.h"
#include "loops/elementwise.h"

namespace oarlock_cpu {
namespace {

constexpr auto kEqual = [](auto x, auto y) { return x == y; };
constexpr auto kNotEqual = [](auto x, auto y) { return x != y; };
constexpr auto kLess = [](auto x, auto y) { return x < y; };
constexpr auto kLessEqual = [](auto x, auto y) { return x <= y; };
constexpr auto kGreater = [](auto x, auto y) { return x > y; };
constexpr auto kGreaterEqual = [](auto x, auto y) { return x >= y; };
constexpr auto kIsNan = [](auto x) { return x != x; };
constexpr auto kIsInf = [](auto x) { return std::abs(x) == kInfinity<decltype(x)>; };
constexpr auto kIsFinite = [](auto x) { return std::abs(x) < kInfinity<decltype(x)>; };
constexpr auto kSignBit = [](auto x) { return bit_cast<BitsOf<decltype(x)>>(x) < 0; };
constexpr auto kAnd = [](auto x, auto y) { return x & y; };
constexpr auto kOr = [](auto x, auto y) { return x | y; };
constexpr auto kXor = [](auto x, auto y) { return x ^ y; };
constexpr auto kInvert = [](auto x) { return ~x; };
constexpr auto kNot = [](auto x) { return x == 0; };

// A negative count becomes a huge one.
template <class T>
bool is_within_width(T count) {
  return std::make_unsigned_t<T>(count) < 8 * sizeof(T);
}

constexpr auto kShiftLeft = [](auto x, auto count) {
  using T = decltype(x);
  return is_within_width(count) ? T(std::make_unsigned_t<T>(x) << count) : T(0);
};

constexpr auto kShiftRight = [](auto x, auto count) {
  using T = decltype(x);
  if constexpr (std::is_signed_v<T>)
    return T(x >> (is_within_width(count) ? count : T(8 * sizeof(T) - 1)));
  if constexpr (!std::is_signed_v<T>) return is_within_width(count) ? T(x >> count) : T(0);
};

template <class T>
void select_loop(void* output, const Rows& inputs, int64_t count) {
  apply_to_scalars([](uint8_t condition, T x, T y) { return condition != 0 ? x : y; },
                   static_cast<T*>(output), count, static_cast<const uint8_t*>(inputs[0]),
                   static_cast<const T*>(inputs[1]), static_cast<const T*>(inputs[2]));
}

template <class T>
constexpr Map kSelect{select_loop<T>, 1};

template <class T>
int32_t within_tolerance(const OarlockCall* call) {
  const double relative = attribute(call, "rtol").real;
  const double absolute = attribute(call, "atol").real;
  const int matches_nan = int(attribute(call, "equal_nan").integer);
  const auto is_close = [=](double x, double y) {
    const int is_near = int{std::abs(x - y) <= absolute + relative * std::abs(y)};
    return (is_near & int{kIsFinite(y)}) | int{x == y} | (matches_nan & int{x != x} & int{y != y});
  };
  parallel_for(
      call, size_of(*call->outputs[0]), grain_for(4), [=](int64_t begin, int64_t end, int) {
        const auto local = is_close;  // A local cannot alias the stores, so the loop vectorises.
        apply_to_scalars(local, data_of<uint8_t>(call->outputs[0]) + begin, end - begin,
                         data_of<T>(call->inputs[0]) + begin, data_of<T>(call->inputs[1]) + begin);
      });
  return OARLOCK_OK;
}

}  // namespace

void add_logic(KernelTable& table) {
  table.add_each<Floats>("within_tolerance", 0,
                         [](auto type) { return within_tolerance<ElementOf<decltype(type)>>; });
  add_scalar_map<kEqual, Ordered>(table, "equal");
  add_scalar_map<kNotEqual, Ordered>(table, "not_equal");
  add_scalar_map<kLess, Ordered>(table, "less");
  add_scalar_map<kLessEqual, Ordered>(table, "less_equal");
  add_scalar_map<kGreater, Ordered>(table, "greater");
  add_scalar_map<kGreaterEqual, Ordered>(table, "greater_equal");
  add_scalar_map<kIsNan, Floats>(table, "isnan");
  add_scalar_map<kIsInf, Floats>(table, "isinf");
  add_scalar_map<kIsFinite, Floats>(table, "isfinite");
  add_scalar_map<kSignBit, Floats>(table, "signbit");
  add_scalar_map<kAnd, Bools>(table, "logical_and");
  add_scalar_map<kOr, Bools>(table, "logical_or");
  add_scalar_map<kXor, Bools>(table, "logical_xor");
  add_scalar_map<kNot, Bools>(table, "logical_not");
  add_scalar_map<kAnd, Bits>(table, "bitwise_and");
  add_scalar_map<kOr, Bits>(table, "bitwise_or");
  add_scalar_map<kXor, Bits>(table, "bitwise_xor");
  add_scalar_map<kInvert, Integers>(table, "bitwise_invert");
  add_scalar_map<kNot, Bools>(table, "bitwise_invert");
  add_scalar_map<kShiftLeft, Integers>(table, "bitwise_left_shift");
  add_scalar_map<kShiftRight, Integers>(table, "bitwise_right_shift");
  AllTypes::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    using Tag = typename decltype(type)::Tag;
    const uint32_t bytes = std::is_same_v<Tag, Bool> ? 0 : OARLOCK_KERNEL_BOOL_BYTES;
    table.add("where", kDTypeName<Tag>, kMapFlags | bytes, map_kernel,
              &kSelect<std::conditional_t<sizeof(T) == 2, uint16_t, T>>);
  });
}

}  // namespace oarlock_cpu
