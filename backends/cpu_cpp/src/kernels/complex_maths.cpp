// Elementwise ops on complex numbers. The standard's special cases are nearly all C's, so the C
// library gives them.
#include "kernels/families.h"
#include "loops/elementwise.h"
#include "support/complex.h"

namespace oarlock_cpu {
namespace {

constexpr int kLibraryCost = 128;
constexpr int kLargestRepeatedPower = 100;

constexpr auto kAdd = [](auto x, auto y) { return x + y; };
constexpr auto kSubtract = [](auto x, auto y) { return x - y; };
constexpr auto kMultiply = [](auto x, auto y) { return times(x, y); };
constexpr auto kDivide = [](auto x, auto y) { return quotient(x, y); };
constexpr auto kEqual = [](auto x, auto y) { return x == y; };
constexpr auto kNotEqual = [](auto x, auto y) { return x != y; };
constexpr auto kIdentity = [](auto z) { return z; };
constexpr auto kNegative = [](auto z) { return -z; };
constexpr auto kConj = [](auto z) { return std::conj(z); };
constexpr auto kSquare = [](auto z) { return times(z, z); };
constexpr auto kReciprocal = [](auto z) { return quotient(decltype(z)(1), z); };
constexpr auto kRound = [](auto z) {
  return decltype(z)(std::nearbyint(z.real()), std::nearbyint(z.imag()));
};
constexpr auto kIsNan = [](auto z) { return z != z; };
constexpr auto kIsInf = [](auto z) { return std::isinf(z.real()) || std::isinf(z.imag()); };
constexpr auto kIsFinite = [](auto z) {
  return std::isfinite(z.real()) && std::isfinite(z.imag());
};

constexpr auto kSqrt = [](auto z) { return std::sqrt(z); };
constexpr auto kRsqrt = [](auto z) { return kReciprocal(std::sqrt(z)); };
constexpr auto kExp = [](auto z) { return std::exp(z); };
constexpr auto kLog = [](auto z) { return std::log(z); };
constexpr auto kLog2 = [](auto z) { return std::log(z) * decltype(z.real())(M_LOG2E); };
constexpr auto kLog10 = [](auto z) { return std::log(z) * decltype(z.real())(M_LOG10E); };
constexpr auto kSin = [](auto z) { return std::sin(z); };
constexpr auto kCos = [](auto z) { return std::cos(z); };
constexpr auto kTan = [](auto z) { return std::tan(z); };
constexpr auto kAsin = [](auto z) { return std::asin(z); };
constexpr auto kAcos = [](auto z) { return std::acos(z); };
constexpr auto kAtan = [](auto z) { return std::atan(z); };
constexpr auto kSinh = [](auto z) { return std::sinh(z); };
constexpr auto kCosh = [](auto z) { return std::cosh(z); };
constexpr auto kAsinh = [](auto z) { return std::asinh(z); };
constexpr auto kAcosh = [](auto z) { return std::acosh(z); };
constexpr auto kAtanh = [](auto z) { return std::atanh(z); };

// At an infinity the standard's zero has the sign of the imaginary part. C's oscillates.
constexpr auto kTanh = [](auto z) {
  auto result = std::tanh(z);
  if (std::isinf(z.real())) result.imag(std::copysign(0.0F, z.imag()));
  return result;
};

// This and the next take care only near zero, where the plain formula loses its digits.
constexpr auto kExpm1 = [](auto z) {
  using Z = decltype(z);
  const auto x = z.real();
  const auto y = z.imag();
  if (!(std::abs(x) < 1 && std::abs(y) < 1)) return std::exp(z) - decltype(x)(1);
  const auto half_sine = std::sin(y / 2);
  // Adding zero makes a real -0 positive, as the standard asks.
  return Z(std::expm1(x) * std::cos(y) - 2 * half_sine * half_sine + 0, std::exp(x) * std::sin(y));
};

constexpr auto kLog1p = [](auto z) {
  using Z = decltype(z);
  const auto x = z.real();
  const auto y = z.imag();
  if (!(std::abs(x) < 0.5F && std::abs(y) < 0.5F)) return std::log(Z(1 + x, y));
  return Z(std::log1p(x * (2 + x) + y * y) / 2, std::atan2(y, 1 + x));
};

constexpr auto kSign = [](auto z) {
  using Z = decltype(z);
  using Real = decltype(z.real());
  if (z == Z(0)) return Z(0);
  const auto direction = [](Real part) { return std::copysign(Real(std::isinf(part)), part); };
  if (!kIsNan(z) && std::isinf(z.real()) != std::isinf(z.imag())) {
    return Z(direction(z.real()), direction(z.imag()));
  }
  // Scaled first, so that the magnitude neither overflows nor underflows.
  z /= std::max(std::abs(z.real()), std::abs(z.imag()));
  return z / std::sqrt(z.real() * z.real() + z.imag() * z.imag());
};

// Small whole powers are products, so that `1j ** 2` is exactly -1.
constexpr auto kPow = [](auto x, auto y) {
  using Z = decltype(x);
  if (y == Z(0)) return Z(1);
  if (x == Z(0)) return y.real() > 0 ? Z(0) : Z(NAN, NAN);
  const auto count = std::abs(y.real());
  if (y.imag() != 0 || count >= kLargestRepeatedPower || count != std::trunc(count)) {
    return std::exp(y * std::log(x));
  }
  auto bits = unsigned(count);
  for (; bits % 2 == 0; bits /= 2) x = times(x, x);
  Z result = x;
  while ((bits /= 2) != 0) {
    x = times(x, x);
    if (bits % 2 != 0) result = times(result, x);
  }
  return y.real() < 0 ? kReciprocal(result) : result;
};

template <class Z>
void magnitude_loop(void* output, const Rows& inputs, int64_t count) {
  using Real = typename Z::value_type;
  const auto magnitude = [](Z z) -> double {
    const double x = z.real();
    const double y = z.imag();
    const double squares = x * x + y * y;
    if constexpr (std::is_same_v<Real, double>) {
      // The library's is several times slower, so it gets only what may overflow or underflow.
      if (!(squares > 1e-290 && squares < kInfinity<double>)) return std::abs(z);
    }
    return kIsInf(z) ? kInfinity<double> : std::sqrt(squares);
  };
  apply_to_scalars(magnitude, static_cast<Real*>(output), count, static_cast<const Z*>(inputs[0]));
}

template <class Z>
constexpr Map kMagnitude{magnitude_loop<Z>, 4};

// Ops that call libm for each element gain nothing from inlining, so they share one loop, which
// compiles faster.
template <class Z>
[[gnu::noinline]] void call_each(Z (*formula)(Z), void* output, const Rows& inputs, int64_t count) {
  const Z* const x = static_cast<const Z*>(inputs[0]);
  std::transform(x, x + count, static_cast<Z*>(output), formula);
}

template <auto& Formula, class Z>
constexpr Map kLibraryMap{[](void* output, const Rows& inputs, int64_t count) {
                            call_each<Z>(Formula, output, inputs, count);
                          },
                          kLibraryCost};

template <auto& Formula>
void add_library_map(KernelTable& table, const char* op) {
  table.add(op, "complex64", kMapFlags, map_kernel, &kLibraryMap<Formula, std::complex<float>>);
  table.add(op, "complex128", kMapFlags, map_kernel, &kLibraryMap<Formula, std::complex<double>>);
}

}  // namespace

void add_complex_maths(KernelTable& table) {
  add_scalar_map<kAdd, Complexes>(table, "add");
  add_scalar_map<kSubtract, Complexes>(table, "subtract");
  add_scalar_map<kMultiply, Complexes>(table, "multiply");
  add_scalar_map<kDivide, Complexes, 4>(table, "divide");
  add_scalar_map<kPow, Complexes, kLibraryCost>(table, "pow");
  add_scalar_map<kEqual, Complexes>(table, "equal");
  add_scalar_map<kNotEqual, Complexes>(table, "not_equal");
  add_scalar_map<kIdentity, Complexes>(table, "positive");
  add_scalar_map<kNegative, Complexes>(table, "negative");
  add_scalar_map<kConj, Complexes>(table, "conj");
  add_scalar_map<kSquare, Complexes>(table, "square");
  add_scalar_map<kReciprocal, Complexes, 4>(table, "reciprocal");
  add_scalar_map<kRound, Complexes>(table, "round");
  add_scalar_map<kIsNan, Complexes>(table, "isnan");
  add_scalar_map<kIsInf, Complexes>(table, "isinf");
  add_scalar_map<kIsFinite, Complexes>(table, "isfinite");
  table.add("abs", "complex64", kMapFlags, map_kernel, &kMagnitude<std::complex<float>>);
  table.add("abs", "complex128", kMapFlags, map_kernel, &kMagnitude<std::complex<double>>);
  add_library_map<kSign>(table, "sign");
  add_library_map<kSqrt>(table, "sqrt");
  add_library_map<kRsqrt>(table, "rsqrt");
  add_library_map<kExp>(table, "exp");
  add_library_map<kExpm1>(table, "expm1");
  add_library_map<kLog>(table, "log");
  add_library_map<kLog1p>(table, "log1p");
  add_library_map<kLog2>(table, "log2");
  add_library_map<kLog10>(table, "log10");
  add_library_map<kSin>(table, "sin");
  add_library_map<kCos>(table, "cos");
  add_library_map<kTan>(table, "tan");
  add_library_map<kAsin>(table, "asin");
  add_library_map<kAcos>(table, "acos");
  add_library_map<kAtan>(table, "atan");
  add_library_map<kSinh>(table, "sinh");
  add_library_map<kCosh>(table, "cosh");
  add_library_map<kTanh>(table, "tanh");
  add_library_map<kAsinh>(table, "asinh");
  add_library_map<kAcosh>(table, "acosh");
  add_library_map<kAtanh>(table, "atanh");
}

}  // namespace oarlock_cpu
