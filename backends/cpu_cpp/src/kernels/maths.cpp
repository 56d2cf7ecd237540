#include "kernels/activations.h"
#include "kernels/families.h"
#include "loops/elementwise.h"
#include "support/vector_math.h"

namespace oarlock_cpu {
namespace {

// xsimd's logarithms are wrong for subnormal doubles.
template <class T, class Function>
Vec<T> logarithm(Vec<T> x, Vec<T> result, Function exact) {
  if constexpr (sizeof(T) == 4) return result;
  return repaired(result, x > T(0) && x < std::numeric_limits<T>::min(), exact, x);
}

// For doubles, xsimd's reduction of the angle loses digits close to a zero or a pole.
template <class T, class Function>
Vec<T> periodic(Vec<T> x, Vec<T> result, Function exact) {
  if constexpr (sizeof(T) == 4) return result;
  const Vec<T> size = xsimd::abs(result);
  return repaired(result, xsimd::abs(x) > T(1) && (size < T(1e-4) || size > T(1e4)), exact, x);
}

constexpr auto kSqrt = [](auto x) { return xsimd::sqrt(x); };
constexpr auto kRsqrt = [](auto x) { return decltype(x)(1) / xsimd::sqrt(x); };
constexpr auto kExp = [](auto x) { return vector_exp(x); };
constexpr auto kTanh = [](auto x) { return vector_tanh(x); };
constexpr auto kErf = [](auto x) { return vector_erf(x); };
constexpr auto kSigmoid = [](auto x) { return vector_sigmoid(x); };
// The bound keeps minus infinity from giving NaN.
constexpr auto kSilu = [](auto x) { return xsimd::max(x, decltype(x)(-1000)) * vector_sigmoid(x); };
constexpr auto kHardSwish = [](auto x) {
  using V = decltype(x);
  const V bounded = xsimd::select(x < V(-3), V(-3), x);
  return bounded * (xsimd::min(bounded + V(3), V(6)) / V(6));
};
constexpr auto kGelu = [](auto x) { return vector_gelu(x); };
constexpr auto kGeluTanh = [](auto x) { return vector_gelu_tanh(x); };
constexpr auto kExpm1 = [](auto x) { return vector_expm1(x); };
constexpr auto kLog = [](auto x) {
  return logarithm(x, xsimd::log(x), [](auto item) { return std::log(item); });
};
constexpr auto kLog1p = [](auto x) { return xsimd::copysign(xsimd::log1p(x), x); };
constexpr auto kLog2 = [](auto x) {
  return logarithm(x, xsimd::log2(x), [](auto item) { return std::log2(item); });
};
constexpr auto kLog10 = [](auto x) {
  return logarithm(x, xsimd::log10(x), [](auto item) { return std::log10(item); });
};
constexpr auto kSin = [](auto x) {
  return periodic(x, xsimd::sin(x), [](auto item) { return std::sin(item); });
};
constexpr auto kCos = [](auto x) {
  return periodic(x, xsimd::cos(x), [](auto item) { return std::cos(item); });
};
constexpr auto kTan = [](auto x) {
  return periodic(x, xsimd::tan(x), [](auto item) { return std::tan(item); });
};
constexpr auto kAsin = [](auto x) { return xsimd::asin(x); };
constexpr auto kAcos = [](auto x) { return xsimd::acos(x); };
constexpr auto kAtan = [](auto x) { return xsimd::atan(x); };
constexpr auto kSinh = [](auto x) { return xsimd::sinh(x); };
constexpr auto kCosh = [](auto x) { return xsimd::cosh(x); };
constexpr auto kAtan2 = [](auto x, auto y) {
  using T = typename decltype(x)::value_type;
  const Vec<T> slope = x / y;
  const Vec<T> angle = xsimd::atan(slope);
  const Vec<T> turned = angle + xsimd::copysign(Vec<T>(T(3.141592653589793)), x);
  return repaired(
      xsimd::select(y < T(0), turned, angle), !xsimd::isfinite(slope) || slope == T(0),
      [](T a, T b) { return std::atan2(a, b); }, x, y);
};

// Past this, a square may overflow.
template <class T>
constexpr T kLargeRoot = sizeof(T) == 4 ? 1e18 : 1e150;

constexpr auto kAsinh = [](auto x) {
  using T = typename decltype(x)::value_type;
  const Vec<T> a = xsimd::abs(x);
  const Vec<T> growth = a + a * a / (T(1) + xsimd::sqrt(xsimd::fma(a, a, Vec<T>(T(1)))));
  return repaired(
      xsimd::copysign(xsimd::log1p(growth), x), !(a < kLargeRoot<T>),
      [](T item) { return std::asinh(item); }, x);
};
constexpr auto kAcosh = [](auto x) {
  using T = typename decltype(x)::value_type;
  const Vec<T> t = x - T(1);
  return repaired(
      xsimd::log1p(t + xsimd::sqrt(xsimd::fma(t, t, t + t))), !(x >= T(1) && x < kLargeRoot<T>),
      [](T item) { return std::acosh(item); }, x);
};
constexpr auto kAtanh = [](auto x) {
  using T = typename decltype(x)::value_type;
  const Vec<T> a = xsimd::abs(x);
  return repaired(
      xsimd::copysign(T(0.5) * xsimd::log1p((a + a) / (T(1) - a)), x), !(a < T(1)),
      [](T item) { return std::atanh(item); }, x);
};
constexpr auto kHypot = [](auto x, auto y) {
  using T = typename decltype(x)::value_type;
  const Vec<T> size = xsimd::abs(x) + xsimd::abs(y);
  const auto is_safe = size < kLargeRoot<T> && (size > T(1e4) / kLargeRoot<T> || size == T(0));
  return repaired(
      xsimd::sqrt(xsimd::fma(x, x, y * y)), !is_safe, [](T a, T b) { return std::hypot(a, b); }, x,
      y);
};
constexpr auto kLogAddExp = [](auto x, auto y) {
  using V = decltype(x);
  // Equal infinities have no difference.
  return maximum(x, y) + xsimd::log1p(xsimd::select(x == y, V(1), vector_exp(-xsimd::abs(x - y))));
};

template <class T>
constexpr Map kGeluForms[] = {kVectorMap<kGelu, T, 6>, kVectorMap<kGeluTanh, T, 6>};

int32_t gelu(const OarlockCall* call) {
  const auto* forms = static_cast<const Map*>(call->user_data);
  run_map(call, forms[attribute(call, "approximate").integer], *call->outputs[0],
          {call->inputs[0]});
  return OARLOCK_OK;
}

}  // namespace

template <class T>
Loop gelu_loop(bool approximate) {
  return approximate ? kVectorMap<kGeluTanh, T, 6>.loop : kVectorMap<kGelu, T, 6>.loop;
}
template Loop gelu_loop<float>(bool);
template Loop gelu_loop<double>(bool);

void add_maths(KernelTable& table) {
  add_vector_map<kSqrt, 2>(table, "sqrt");
  add_vector_map<kRsqrt, 3>(table, "rsqrt");
  add_vector_map<kExp, 4>(table, "exp");
  add_vector_map<kTanh, 4>(table, "tanh");
  add_vector_map<kErf, 6>(table, "erf");
  add_vector_map<kSigmoid, 6>(table, "sigmoid");
  add_vector_map<kSilu, 6>(table, "silu");
  add_vector_map<kHardSwish, 2>(table, "hardswish");
  add_vector_map<kExpm1, 8>(table, "expm1");
  add_vector_map<kLog, 8>(table, "log");
  add_vector_map<kLog1p, 8>(table, "log1p");
  add_vector_map<kLog2, 8>(table, "log2");
  add_vector_map<kLog10, 8>(table, "log10");
  add_vector_map<kSin, 8>(table, "sin");
  add_vector_map<kCos, 8>(table, "cos");
  add_vector_map<kTan, 8>(table, "tan");
  add_vector_map<kAsin, 8>(table, "asin");
  add_vector_map<kAcos, 8>(table, "acos");
  add_vector_map<kAtan, 8>(table, "atan");
  add_vector_map<kSinh, 8>(table, "sinh");
  add_vector_map<kCosh, 8>(table, "cosh");
  add_vector_map<kAtan2, 12>(table, "atan2");
  add_vector_map<kAsinh, 12>(table, "asinh");
  add_vector_map<kAcosh, 12>(table, "acosh");
  add_vector_map<kAtanh, 12>(table, "atanh");
  add_vector_map<kHypot, 4>(table, "hypot");
  add_vector_map<kLogAddExp, 12>(table, "logaddexp");
  Floats::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    table.add("gelu", kDTypeName<T>, kMapFlags, gelu, kGeluForms<T>);
  });
}

}  // namespace oarlock_cpu
