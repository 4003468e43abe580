// The C library's functions have the branch cuts and special values that the
// array API asks for. complex64 goes through them in double precision.

#include "plugins/cpu/simd/scalar/complex_loops.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <numbers>
#include <string_view>
#include <type_traits>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/scalar/map_and_fold.h"

namespace tp::cpu {
namespace {

using Single = std::complex<float>;
using Double = std::complex<double>;

bool IsFinite(Double z) {
  return std::isfinite(z.real()) && std::isfinite(z.imag());
}

Double Expm1(Double z) {
  if (!IsFinite(z) || std::abs(z.real()) > 1) return std::exp(z) - 1.0;
  if (z == 0.0) return {0, z.imag()};
  const double half_sine = std::sin(z.imag() / 2);
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
          std::exp(z.real()) * std::sin(z.imag())};
}

Double Log1p(Double z) {
  if (!(std::abs(z) < 0.5)) return std::log(z + 1.0);
  return {std::log1p(z.real() * (2 + z.real()) + z.imag() * z.imag()) / 2,
          std::atan2(z.imag(), 1 + z.real())};
}

Double Log2(Double z) { return std::log(z) / std::numbers::ln2; }
Double Log10(Double z) { return std::log(z) / std::numbers::ln10; }

// Where C's zero has the sign of sin(2 imag(z)), the array API's has that of
// imag(z).
Double Tanh(Double z) {
  const Double result = std::tanh(z);
  if (!std::isinf(z.real())) return result;
  return {result.real(), std::copysign(0.0, z.imag())};
}

Double Tan(Double z) {
  const Double turned = Tanh({-z.imag(), z.real()});
  return {turned.imag(), -turned.real()};
}

Double Sign(Double z) {
  if (z == 0.0) return 0;
  // Scaled first, since the modulus could overflow.
  z /= std::max(std::abs(z.real()), std::abs(z.imag()));
  return z / std::sqrt(z.real() * z.real() + z.imag() * z.imag());
}

Double Round(Double z) { return {kRound(z.real()), kRound(z.imag())}; }

// As in NumPy, small whole powers are products, so that 1j ** 2 is just -1.
Double Power(Double base, Double exponent) {
  constexpr double kMostFactors = 100;
  const double n = exponent.real();
  if (exponent == 0.0) return 1;
  if (exponent == 1.0) return base;
  if (base == 0.0 && n > 0) return 0;
  if (exponent != std::trunc(n) || std::abs(n) > kMostFactors ||
      !IsFinite(base)) {
    return std::pow(base, exponent);
  }
  // It starts from the base, since 1 times an infinity has a NaN part.
  Double power = base;
  const auto bits = static_cast<unsigned>(std::abs(n));
  for (unsigned bit = std::bit_floor(bits) / 2; bit != 0; bit /= 2) {
    power *= power;
    if ((bits & bit) != 0) power *= base;
  }
  return n < 0 ? 1.0 / power : power;
}

constexpr auto kProduct = [](auto a, auto b) { return a * b; };
// A real divisor, such as the count of a mean, keeps the parts apart.
constexpr auto kQuotient = []<typename T>(T a, T b) {
  return b.imag() == 0 ? a / b.real() : T(Double(a) / Double(b));
};
constexpr auto kPower = []<typename T>(T a, T b) { return T(Power(a, b)); };

template <Double (*F)(Double)>
constexpr auto kInDouble = []<typename T>(T z) { return T(F(z)); };

template <auto& F>
void SetBoth(Loops& loops, std::string_view name) {
  loops.map.Set(name, kComplex64, Map<F, Single>);
  loops.map.Set(name, kComplex128, Map<F, Double>);
}

template <auto& F>
void SetWithFold(Loops& loops, std::string_view name) {
  SetBoth<F>(loops, name);
  loops.fold.Set(name, kComplex64, Fold<F, Single>);
  loops.fold.Set(name, kComplex128, Fold<F, Double>);
}

void SetComplexArithmetic(Loops& loops) {
  static constexpr auto kSum = [](auto a, auto b) { return a + b; };
  static constexpr auto kDifference = [](auto a, auto b) { return a - b; };
  static constexpr auto kOpposite = [](auto z) { return -z; };
  SetWithFold<kSum>(loops, "add");
  SetWithFold<kProduct>(loops, "multiply");
  SetBoth<kDifference>(loops, "subtract");
  SetBoth<kQuotient>(loops, "divide");
  SetBoth<kPower>(loops, "pow");
  SetBoth<kOpposite>(loops, "negative");
  SetBoth<kEqual>(loops, "equal");
  SetBoth<kNotEqual>(loops, "not_equal");
}

void SetFunctions(Loops& loops) {
#define TP_AS_IT_IS(name)                                           \
  static constexpr auto name = [](auto z) { return std::name(z); }; \
  SetBoth<name>(loops, #name)
#define TP_IN_DOUBLE(name)                           \
  static constexpr auto name = []<typename T>(T z) { \
    return T(std::name(Double(z)));                  \
  };                                                 \
  SetBoth<name>(loops, #name)
  TP_AS_IT_IS(real);
  TP_AS_IT_IS(imag);
  TP_AS_IT_IS(conj);
  TP_AS_IT_IS(abs);
  TP_IN_DOUBLE(sqrt);
  TP_IN_DOUBLE(exp);
  TP_IN_DOUBLE(log);
  TP_IN_DOUBLE(sin);
  TP_IN_DOUBLE(cos);
  TP_IN_DOUBLE(asin);
  TP_IN_DOUBLE(acos);
  TP_IN_DOUBLE(atan);
  TP_IN_DOUBLE(sinh);
  TP_IN_DOUBLE(cosh);
  TP_IN_DOUBLE(asinh);
  TP_IN_DOUBLE(acosh);
  TP_IN_DOUBLE(atanh);
#undef TP_AS_IT_IS
#undef TP_IN_DOUBLE
  SetBoth<kInDouble<Expm1>>(loops, "expm1");
  SetBoth<kInDouble<Log1p>>(loops, "log1p");
  SetBoth<kInDouble<Log2>>(loops, "log2");
  SetBoth<kInDouble<Log10>>(loops, "log10");
  SetBoth<kInDouble<Tan>>(loops, "tan");
  SetBoth<kInDouble<Tanh>>(loops, "tanh");
  SetBoth<kInDouble<Sign>>(loops, "sign");
  SetBoth<kInDouble<Round>>(loops, "round");
}

template <typename T>
void SetConversions(Loops& loops, DLDataType dtype) {
  using Complex = std::complex<T>;
  static constexpr auto kJoin = [](T a, T b) { return Complex(a, b); };
  loops.map.Set("complex", kDtypeOf<T>, Map<kJoin, T>);
  loops.map.Set(CastTo(dtype), kDtypeOf<T>, Map<kCast<Complex>, T>);
  loops.map.Set(CastTo(dtype), kDtypeOf<int64_t>, Map<kCast<Complex>, int64_t>);
}

}  // namespace

const CarefulLoops kCarefulSingle = {
    Map<kProduct, Single>, Map<kQuotient, Single>, Map<kPower, Single>};
const CarefulLoops kCarefulDouble = {
    Map<kProduct, Double>, Map<kQuotient, Double>, Map<kPower, Double>};

void SetComplexLoops(Loops& loops) {
  SetComplexArithmetic(loops);
  SetFunctions(loops);
  SetConversions<float>(loops, kComplex64);
  SetConversions<double>(loops, kComplex128);
  loops.map.Set(CastTo(kComplex128), kFloat32, Map<kCast<Double>, float>);
  loops.map.Set(CastTo(kComplex64), kComplex128, Map<kCast<Single>, Double>);
  loops.map.Set(CastTo(kComplex128), kComplex64, Map<kCast<Double>, Single>);
  static constexpr auto kNonzero = []<typename T>(T z) { return z != T(); };
  SetBoth<kNonzero>(loops, CastTo(kDtypeOf<bool>));
}

}  // namespace tp::cpu
