// Signed overflow wraps here: the library is compiled with -fwrapv.
#include <cmath>

#include "kernels/activations.h"
#include "kernels/families.h"
#include "loops/conversion.h"
#include "loops/power.h"
#include "loops/search.h"
#include "support/vector_math.h"

namespace oarlock_cpu {
namespace {

template <class T>
struct Division {
  T quotient;
  T remainder;
};

// Python's divmod, but for the quotient of infinities. Never traps: an integer zero divisor has
// been refused already, but another thread may have written one since.
template <class T>
Division<T> divide_down(T x, T y) {
  if constexpr (kIsFloat<T>) {
    T remainder = std::fmod(x, y);
    if (y == 0) return {x / y, remainder};
    T quotient = (x - remainder) / y;
    if (remainder != 0 && (remainder < 0) != (y < 0)) {
      remainder += y;
      quotient -= 1;
    }
    if (std::isinf(x) || std::isinf(y)) quotient = x / y;
    // The quotient is whole but for rounding.
    return {quotient == 0 ? std::copysign(T(0), x / y) : std::nearbyint(quotient),
            remainder == 0 ? std::copysign(T(0), y) : remainder};
  } else if constexpr (sizeof(T) < 8) {
    // Floats go in vectors. Adding a half keeps the quotient further from a whole number than
    // rounding can take it, and the reciprocal of a constant is worked out just once.
    using Float = std::conditional_t<sizeof(T) == 4, double, float>;
    using Whole = std::conditional_t<sizeof(T) == 4, T, int32_t>;
    const bool multiplies = y == 0 || (std::is_signed_v<T> && y == T(-1));
    const auto divisor = Float(multiplies ? T(1) : y);
    const auto whole =
        Whole(std::floor((Float(x) + std::copysign(Float(0.5), divisor)) * (1 / divisor)));
    const T quotient = T(whole * (multiplies ? y : T(1)));
    return {quotient, T(x - quotient * y)};
  } else if constexpr (std::is_signed_v<T>) {
    if (y == 0 || y == -1) return {T(x * y), 0};
    const T rest = x % y;
    const T rounded_up = -T(rest != 0) & ((rest ^ y) >> 63);  // All ones or none.
    return {x / y + rounded_up, rest + (y & rounded_up)};
  } else {
    return y == 0 ? Division<T>{0, 0} : Division<T>{T(x / y), T(x % y)};
  }
}

// One part of divide_down. The fused product makes the remainder exact while the quotient is small.
template <bool WantsQuotient, class T>
Vec<T> vector_divide_down(Vec<T> x, Vec<T> y) {
  const Vec<T> estimate = xsimd::floor(x / y);
  const Vec<T> rest = xsimd::fnma(estimate, y, x);
  const auto is_over = (rest < T(0) && y > T(0)) || (rest > T(0) && y < T(0));
  const Vec<T> result = WantsQuotient ? xsimd::select(is_over, estimate - T(1), estimate)
                                      : xsimd::copysign(xsimd::select(is_over, rest + y, rest), y);
  const T reach = kHasFusedMultiplyAdd ? T(0.25) / std::numeric_limits<T>::epsilon() : 0;
  const auto exact = [](T a, T b) {
    return WantsQuotient ? divide_down(a, b).quotient : divide_down(a, b).remainder;
  };
  return repaired(result, !(xsimd::abs(estimate) < reach && xsimd::isfinite(y)), exact, x, y);
}

constexpr auto kVectorQuotient = [](auto x, auto y) { return vector_divide_down<true>(x, y); };
constexpr auto kVectorRemainder = [](auto x, auto y) { return vector_divide_down<false>(x, y); };
constexpr auto kAdd = [](auto x, auto y) { return x + y; };
constexpr auto kSubtract = [](auto x, auto y) { return x - y; };
constexpr auto kMultiply = [](auto x, auto y) { return x * y; };
constexpr auto kDivide = [](auto x, auto y) { return x / y; };
constexpr auto kFloorDivide = [](auto x, auto y) { return divide_down(x, y).quotient; };
constexpr auto kRemainder = [](auto x, auto y) { return divide_down(x, y).remainder; };
constexpr auto kMaximum = [](auto x, auto y) { return maximum(x, y); };
constexpr auto kMinimum = [](auto x, auto y) { return minimum(x, y); };
constexpr auto kClip = [](auto x, auto low, auto high) { return minimum(maximum(x, low), high); };
constexpr auto kRelu = [](auto x) { return x <= 0 ? decltype(x)(0) : x; };
constexpr auto kIdentity = [](auto x) { return x; };
constexpr auto kNegative = [](auto x) { return -x; };
constexpr auto kSquare = [](auto x) { return x * x; };
constexpr auto kCube = [](auto x) { return x * x * x; };
constexpr auto kReciprocal = [](auto x) { return 1 / x; };
constexpr auto kFloor = [](auto x) { return std::floor(x); };
constexpr auto kCeil = [](auto x) { return std::ceil(x); };
constexpr auto kTrunc = [](auto x) { return std::trunc(x); };
constexpr auto kRound = [](auto x) { return std::nearbyint(x); };

constexpr auto kCopySign = [](auto x, auto y) { return std::copysign(x, y); };

// On the bits of floats, whose magnitudes are in the order of those bits.
template <class Unsigned, int FractionBits>
constexpr auto kNextAfter = [](Unsigned x, Unsigned y) -> Unsigned {
  constexpr Unsigned kMagnitude = std::numeric_limits<Unsigned>::max() >> 1;
  constexpr Unsigned kInfinite = kMagnitude >> FractionBits << FractionBits;
  const Unsigned from = x & kMagnitude;
  const Unsigned to = y & kMagnitude;
  if (from > kInfinite) return x;
  if (to > kInfinite || x == y || (from | to) == 0) return y;
  if (from == 0) return y - to + 1;
  return from > to || (x ^ y) > kMagnitude ? x - 1 : x + 1;
};

template <class T, class Unsigned, int FractionBits>
void add_nextafter(KernelTable& table) {
  table.add("nextafter", kDTypeName<T>, kMapFlags, map_kernel,
            &kScalarMap<kNextAfter<Unsigned, FractionBits>, Unsigned, 4>);
}

constexpr auto kAbs = [](auto x) {
  using T = decltype(x);
  if constexpr (kIsFloat<T>) return std::abs(x);
  if constexpr (!kIsFloat<T>) return x > 0 || std::is_unsigned_v<T> ? x : T(-x);
};

constexpr auto kSign = [](auto x) {
  using T = decltype(x);
  return x > 0 ? T(1) : x == 0 ? T(0) : x == x ? T(-1) : x;
};

constexpr auto kIntegerPower = [](auto base, auto exponent) {
  uint64_t result = 1;
  auto factor = uint64_t(base);
  for (auto bits = uint64_t(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if ((bits & 1) != 0) result *= factor;
  }
  return result;
};

// pow differs from sqrt at -0 and minus infinity.
constexpr auto kHalfPower = [](auto x) {
  return x == -kInfinity<decltype(x)> ? -x : std::sqrt(x) + 0;
};

// Divides 64-bit integers by one, as Granlund and Montgomery do: with a product and two shifts.
template <bool WantsQuotient, class T>
void divide_by_constant(void* output, const Rows& inputs, int64_t count) {
  __extension__ using Wide = unsigned __int128;
  const T y = *static_cast<const T*>(inputs[1]);
  const uint64_t is_negative = -uint64_t(y < T(1) && y != 0);
  const uint64_t size = std::max<uint64_t>((uint64_t(y) ^ is_negative) - is_negative, 1);
  const int bits = size == 1 ? 0 : 64 - __builtin_clzll(size - 1);
  const auto factor = uint64_t((((Wide{1} << bits) - size) << 64) / size + 1);
  const int first_shift = std::min(bits, 1);
  for (int64_t i = 0; i < count; ++i) {
    const T x = static_cast<const T*>(inputs[0])[i];
    // A negative quotient is the complement of that of the dividend's complement.
    const uint64_t below =
        std::is_signed_v<T> ? -uint64_t(is_negative != 0 ? x > 0 : int64_t(x) < 0) : 0;
    const uint64_t dividend = ((uint64_t(x) ^ is_negative) - is_negative) ^ below;
    const auto high = uint64_t(Wide{factor} * dividend >> 64);
    const T quotient =
        T(((high + ((dividend - high) >> first_shift)) >> (bits - first_shift)) ^ below);
    static_cast<T*>(output)[i] = WantsQuotient ? quotient : x - quotient * y;
  }
}

template <auto& Formula, bool WantsQuotient, class T>
int32_t integer_division(const OarlockCall* call) {
  if (any_element<T>(call, *call->inputs[1], [](T y) { return y == 0; })) {
    return call->host->fail(call, OARLOCK_ZERO_DIVISION_ERROR, "y must hold no integer zero");
  }
  Map map = kScalarMap<Formula, T, 8>;
  if constexpr (sizeof(T) == 8) map.others_constant = divide_by_constant<WantsQuotient, T>;
  if constexpr (sizeof(T) < 8) map.others_constant = detail::scalar_loop<Formula, T, 2, 0, 1>;
  run_map(call, map, *call->outputs[0], {call->inputs[0], call->inputs[1]});
  return OARLOCK_OK;
}

// A quicker map of the base alone, if the exponent is one of the common constants.
template <class T>
const Map* map_for_constant(const OarlockTensor& exponent) {
  for (int axis = 0; axis < exponent.ndim; ++axis) {
    if (exponent.shape[axis] > 1 && exponent.strides[axis] != 0) return nullptr;
  }
  T value{};
  if (std::is_same_v<T, float> && is_half(exponent)) {
    widening_loop(exponent)(&value, {exponent.data}, 1);
  } else {
    value = *data_of<T>(&exponent);
  }
  if (value == 2) return &kScalarMap<kSquare, T>;
  if (value == 3) return &kScalarMap<kCube, T>;
  if constexpr (kIsFloat<T>) {
    if (value == T(0.5)) return &kScalarMap<kHalfPower, T, 2>;
    if (value == -1) return &kScalarMap<kReciprocal, T>;
  }
  return nullptr;
}

template <class T>
int32_t power(const OarlockCall* call) {
  const OarlockTensor& output = *call->outputs[0];
  const Inputs inputs = {call->inputs[0], call->inputs[1]};
  if (const Map* map = map_for_constant<T>(*inputs[1])) {
    run_map(call, *map, output, {inputs[0]});
  } else if constexpr (kIsFloat<T>) {
    run_map(call, power_map<T>(), output, inputs);
  } else {
    if constexpr (std::is_signed_v<T>) {
      if (any_element<T>(call, *inputs[1], [](T y) { return y < 0; })) {
        return call->host->fail(call, OARLOCK_VALUE_ERROR,
                                "y must not be negative for integers; convert x to a float dtype");
      }
    }
    run_map(call, kScalarMap<kIntegerPower, T, 16>, output, inputs);
  }
  return OARLOCK_OK;
}

template <class T>
int32_t clip(const OarlockCall* call) {
  const OarlockTensor& output = *call->outputs[0];
  const OarlockTensor* x = call->inputs[0];
  const OarlockTensor* low = call->inputs[1];
  const OarlockTensor* high = call->inputs[2];
  if (low != nullptr && high != nullptr) {
    run_map(call, kScalarMap<kClip, T>, output, {x, low, high});
  } else if (low != nullptr) {
    run_map(call, kScalarMap<kMaximum, T>, output, {x, low});
  } else {
    run_map(call, kScalarMap<kMinimum, T>, output, {x, high != nullptr ? high : x});
  }
  return OARLOCK_OK;
}

template <auto& Formula, auto& VectorFormula, bool WantsQuotient>
void add_division(KernelTable& table, const char* op) {
  add_vector_map<VectorFormula, 4>(table, op);
  table.add_each<Integers>(op, kMapFlags, [](auto type) {
    return integer_division<Formula, WantsQuotient, ElementOf<decltype(type)>>;
  });
}

template <auto& Formula>
void add_rounding(KernelTable& table, const char* op) {
  add_scalar_map<Formula, Floats>(table, op);
  add_scalar_map<kIdentity, Integers>(table, op);
}

}  // namespace

template <class T>
Loop relu_loop() {
  return kScalarMap<kRelu, T>.loop;
}
template Loop relu_loop<float>();
template Loop relu_loop<double>();

template <class T>
const Map& cube_map() {
  return kScalarMap<kCube, T>;
}
template const Map& cube_map<float>();
template const Map& cube_map<double>();

void add_arithmetic(KernelTable& table) {
  add_scalar_map<kAdd, Reals>(table, "add");
  add_scalar_map<kMaximum, Bools>(table, "add");
  add_scalar_map<kSubtract, Reals>(table, "subtract");
  add_scalar_map<kMultiply, Reals>(table, "multiply");
  add_scalar_map<kMinimum, Bools>(table, "multiply");
  add_scalar_map<kDivide, Floats>(table, "divide");
  add_division<kFloorDivide, kVectorQuotient, true>(table, "floor_divide");
  add_division<kRemainder, kVectorRemainder, false>(table, "remainder");
  table.add_each<Reals>("pow", kMapFlags,
                        [](auto type) { return power<ElementOf<decltype(type)>>; });
  add_scalar_map<kMaximum, Ordered>(table, "maximum");
  add_scalar_map<kMinimum, Ordered>(table, "minimum");
  table.add_each<Reals>("clip", kMapFlags,
                        [](auto type) { return clip<ElementOf<decltype(type)>>; });
  add_scalar_map<kRelu, Reals>(table, "relu");
  add_scalar_map<kNegative, Reals>(table, "negative");
  add_scalar_map<kIdentity, Reals>(table, "positive");
  add_scalar_map<kIdentity, Reals>(table, "conj");
  add_scalar_map<kAbs, Ordered>(table, "abs");
  add_scalar_map<kSign, Reals>(table, "sign");
  add_scalar_map<kSquare, Reals>(table, "square");
  add_scalar_map<kReciprocal, Floats>(table, "reciprocal");
  add_scalar_map<kCopySign, Floats>(table, "copysign");
  add_nextafter<Float16, uint16_t, 10>(table);
  add_nextafter<BFloat16, uint16_t, 7>(table);
  add_nextafter<float, uint32_t, 23>(table);
  add_nextafter<double, uint64_t, 52>(table);
  add_rounding<kFloor>(table, "floor");
  add_rounding<kCeil>(table, "ceil");
  add_rounding<kTrunc>(table, "trunc");
  add_rounding<kRound>(table, "round");
}

}  // namespace oarlock_cpu
