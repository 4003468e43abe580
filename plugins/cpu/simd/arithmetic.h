// What elementwise ops do to one element, where C++ does not already say it.
// Scalar and vector loops are both made from these.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_ARITHMETIC_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_ARITHMETIC_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "tensorplug/handles.hpp"

namespace tp::cpu {

template <typename... T>
struct Types {};
template <typename... A, typename... B>
constexpr Types<A..., B...> operator+(Types<A...>, Types<B...>) {
  return {};
}

inline constexpr Types<bool> kBools;
inline constexpr Types<float, double> kFloats;
inline constexpr Types<uint8_t, uint16_t, uint32_t, uint64_t> kUnsigned;
inline constexpr auto kIntegers =
    Types<int8_t, int16_t, int32_t, int64_t>() + kUnsigned;
inline constexpr auto kNumbers = kIntegers + kFloats;
inline constexpr auto kReals = kBools + kNumbers;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The type in which an int64 is compared with a uint64.
__extension__ using Int128 = __int128;
inline constexpr DLDataType kInt128 = {kDLInt, 128, 1};

// Element `i` of a run. Any byte but zero is a true bool.
template <typename T>
T Element(const void* run, int64_t i) {
  if constexpr (std::is_same_v<T, bool>) {
    return static_cast<const uint8_t*>(run)[i] != 0;
  } else {
    return static_cast<const T*>(run)[i];
  }
}

// The byte of a bool as 0 or 1.
inline constexpr auto kTruth = [](uint8_t byte) -> uint8_t {
  return byte < 1 ? byte : 1;
};

// An integer as an unsigned type that is not promoted to int, so that overflow
// wraps. A float as it is.
template <typename T>
auto Wrapping(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return x;
  } else {
    return static_cast<std::conditional_t<sizeof x == 8, uint64_t, uint32_t>>(
        x);
  }
}

template <typename T>
bool IsNan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

template <typename T>
bool IsNegative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

inline constexpr auto kAdd = []<typename T>(T a, T b) -> T {
  return Wrapping(a) + Wrapping(b);
};
inline constexpr auto kSubtract = []<typename T>(T a, T b) -> T {
  return Wrapping(a) - Wrapping(b);
};
inline constexpr auto kMultiply = []<typename T>(T a, T b) -> T {
  if constexpr (std::is_same_v<T, bool>) {
    return a & b;
  } else {
    return Wrapping(a) * Wrapping(b);
  }
};
inline constexpr auto kDivide = [](auto a, auto b) { return a / b; };
inline constexpr auto kSquare = [](auto x) { return kMultiply(x, x); };
inline constexpr auto kReciprocal = [](auto x) { return 1 / x; };
inline constexpr auto kMaximum = []<typename T>(T a, T b) -> T {
  const T larger = a > b ? a : b;
  return IsNan(a) ? a : larger;
};
inline constexpr auto kMinimum = []<typename T>(T a, T b) -> T {
  const T smaller = a < b ? a : b;
  return IsNan(a) ? a : smaller;
};

// kMinimum(kMaximum(x, low), high), with one test for NaN.
template <typename T>
T Clamp(T x, T low, T high) {
  const T raised = x > low ? x : low;
  const T lowered = raised < high ? raised : high;
  if constexpr (std::is_floating_point_v<T>) {
    return std::isunordered(x, low) ? x + low : lowered;
  }
  return lowered;
}

inline constexpr auto kNegative = []<typename T>(T x) -> T {
  return -Wrapping(x);
};
inline constexpr auto kAbs = []<typename T>(T x) -> T {
  if constexpr (std::is_floating_point_v<T>) return std::abs(x);
  return IsNegative(x) ? kNegative(x) : x;
};
inline constexpr auto kSign = []<typename T>(T x) -> T {
  return IsNan(x) ? x : static_cast<T>((x > 0) - IsNegative(x));
};
inline constexpr auto kRelu = []<typename T>(T x) -> T {
  return x < 0 ? 0 : x;
};
inline constexpr auto kSqrt = [](auto x) { return std::sqrt(x); };
inline constexpr auto kFloor = [](auto x) { return std::floor(x); };
inline constexpr auto kCeil = [](auto x) { return std::ceil(x); };
inline constexpr auto kTrunc = [](auto x) { return std::trunc(x); };
inline constexpr auto kRound = [](auto x) { return std::nearbyint(x); };

// The bits of a float, as a signed integer.
template <std::floating_point T>
auto BitsOf(T x) {
  return std::bit_cast<std::conditional_t<sizeof x == 8, int64_t, int32_t>>(x);
}

inline constexpr auto kSignBit = [](auto x) { return BitsOf(x) < 0; };
inline constexpr auto kCopySign = [](auto a, auto b) {
  return std::copysign(a, b);
};
inline constexpr auto kNextAfter = []<typename T>(T from, T to) -> T {
  const auto step = (from < to) == (from > 0) ? 1 : -1;
  const T moved = std::bit_cast<T>(Wrapping(BitsOf(from)) + step);
  const T least = std::copysign(std::numeric_limits<T>::denorm_min(), to);
  const T next = from == 0 ? least : moved;
  const T ordered = from == to ? to : next;
  return std::isunordered(from, to) ? from + to : ordered;
};

// Ops on the sign of a float16 or a bfloat16, which need no widening.
inline constexpr uint16_t kHalfSign = 0x8000;
inline constexpr auto kHalfAbs = [](uint16_t x) -> uint16_t {
  return x & ~kHalfSign;
};
inline constexpr auto kHalfNegative = [](uint16_t x) -> uint16_t {
  return x ^ kHalfSign;
};
inline constexpr auto kHalfSignBit = [](uint16_t x) { return x >= kHalfSign; };
inline constexpr auto kHalfCopySign = [](uint16_t a, uint16_t b) -> uint16_t {
  return kHalfAbs(a) | (b & kHalfSign);
};

inline constexpr auto kIsNan = [](auto x) { return IsNan(x); };
inline constexpr auto kIsInf = []<typename T>(T x) {
  return std::is_floating_point_v<T> && kAbs(x) > std::numeric_limits<T>::max();
};
inline constexpr auto kIsFinite = []<typename T>(T x) {
  return std::is_integral_v<T> || kAbs(x) <= std::numeric_limits<T>::max();
};

inline constexpr auto kEqual = [](auto a, auto b) { return a == b; };
inline constexpr auto kNotEqual = [](auto a, auto b) { return a != b; };
inline constexpr auto kLess = [](auto a, auto b) { return a < b; };
inline constexpr auto kLessEqual = [](auto a, auto b) { return a <= b; };

inline constexpr auto kAnd = []<typename T>(T a, T b) -> T { return a & b; };
inline constexpr auto kOr = []<typename T>(T a, T b) -> T { return a | b; };
inline constexpr auto kXor = []<typename T>(T a, T b) -> T { return a ^ b; };
inline constexpr auto kInvert = []<typename T>(T x) -> T {
  return x ^ static_cast<T>(-1);
};

// A negative count shifts everything out, as a large one does.
inline constexpr auto kShiftLeft = []<typename T>(T x, T count) -> T {
  return Wrapping(count) < 8 * sizeof x ? Wrapping(x) << count : 0;
};
inline constexpr auto kShiftRight = []<typename T>(T x, T count) -> T {
  constexpr T kLast = 8 * sizeof x - 1;
  const bool within = Wrapping(count) <= kLast;
  if constexpr (std::is_signed_v<T>) return x >> (within ? count : kLast);
  return within ? x >> count : 0;
};

template <typename T>
struct Division {
  T quotient;   // Rounded down.
  T remainder;  // With the sign of the divisor.
};

template <std::integral T>
Division<T> DivideDown(T a, T b) {
  if (b == 0) return {0, 0};
  if (IsNegative(b) && b == static_cast<T>(-1)) return {kNegative(a), 0};
  const T quotient = a / b;
  const T remainder = a % b;
  // Without a branch, which signs that vary would defeat.
  const T over = (remainder != 0) & (IsNegative(remainder) != IsNegative(b));
  return {static_cast<T>(quotient - over),
          static_cast<T>(remainder + over * b)};
}

// The quotient comes from the exact remainder, since a / b can round up to a
// whole number that the true quotient does not reach. With an infinite operand
// it is a / b, as the array API prefers and unlike NumPy's.
template <std::floating_point T>
Division<T> DivideDown(T a, T b) {
  T remainder = std::fmod(a, b);
  if (b == 0) return {a / b, remainder};
  T whole = (a - remainder) / b;
  if (remainder == 0) {
    remainder = std::copysign(remainder, b);
  } else if ((remainder < 0) != (b < 0)) {
    remainder += b;
    whole -= 1;
  }
  if (std::isinf(a) || std::isinf(b)) return {a / b, remainder};
  if (whole == 0) return {std::copysign(whole, a / b), remainder};
  const T below = std::floor(whole);
  return {whole - below > T{0.5} ? below + 1 : below, remainder};
}

inline constexpr auto kFloorDivide = [](auto a, auto b) {
  return DivideDown(a, b).quotient;
};
inline constexpr auto kRemainder = [](auto a, auto b) {
  return DivideDown(a, b).remainder;
};

template <std::integral T>
void CheckExponent(T exponent) {
  if (!IsNegative(exponent)) return;
  throw Error(TP_INVALID_ARGUMENT,
              "an integer cannot be raised to a negative power; cast it to "
              "a floating-point dtype first");
}

inline constexpr auto kPow = []<typename T>(T base, T exponent) -> T {
  if constexpr (std::is_floating_point_v<T>) {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  } else {
    CheckExponent(exponent);
    T power = 1;
    for (; exponent != 0; exponent >>= 1, base = kMultiply(base, base)) {
      if (exponent & 1) power = kMultiply(power, base);
    }
    return power;
  }
};

inline constexpr auto kLogAddExp = []<typename T>(T a, T b) -> T {
  if (a == b) return a + std::numbers::ln2_v<T>;  // Covers equal infinities.
  return kMaximum(a, b) + std::log1p(std::exp(-std::abs(a - b)));
};

// Both forms of GELU avoid the sum 1 + erf or 1 + tanh, which cancels for x <
// 0. They are zero from kGeluFloor down, and raise x to it so that -infinity is
// not multiplied by zero.
inline constexpr double kGeluFloor = -40;
inline constexpr auto kGelu = []<typename T>(T x) -> T {
  x = kMaximum(x, T{kGeluFloor});
  return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
};
inline constexpr double kGeluLinear =
    2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kGeluCubic = 0.044715 * kGeluLinear;
inline constexpr auto kGeluTanh = []<typename T>(T x) -> T {
  x = kMaximum(x, T{kGeluFloor});
  return x / (1 + std::exp(-x * (kGeluLinear + kGeluCubic * x * x)));
};

inline constexpr auto kSigmoid = []<typename T>(T x) -> T {
  return 1 / (1 + std::exp(-x));
};
// As kGeluFloor.
inline constexpr double kSiluFloor = -800;
inline constexpr auto kSilu = []<typename T>(T x) -> T {
  x = kMaximum(x, T{kSiluFloor});
  return x / (1 + std::exp(-x));
};

// A float that an integer type cannot hold saturates, and NaN gives zero.
template <typename To>
inline constexpr auto kCast = []<typename From>(From x) -> To {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if constexpr (Limits::digits <=
                  std::min(31, std::numeric_limits<From>::digits)) {
      // From holds both limits exactly, so this form needs no branch.
      const From low = x > Limits::min() ? x : Limits::min();
      const From clamped = low < Limits::max() ? low : Limits::max();
      return static_cast<To>(static_cast<int32_t>(IsNan(x) ? 0 : clamped));
    }
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    if (IsNan(x)) return 0;
  }
  return static_cast<To>(x);
};

// The numbers start + i * step, from i = first on. Integers wrap.
template <typename T>
struct EvenSteps {
  // A MapLoop whose one input is an EvenSteps. It counts in int32, since few
  // instruction sets convert vectors of int64.
  [[gnu::always_inline]] static void Write(void* out, const void* const* in,
                                           int64_t count) {
    const auto [start, step, first] = *static_cast<const EvenSteps*>(in[0]);
    for (int32_t i = 0; i < static_cast<int32_t>(count); ++i) {
      static_cast<T*>(out)[i] = start + (first + static_cast<T>(i)) * step;
    }
  }

  T start;
  T step;
  T first;
};

// Applies F to element `i` of each input.
template <auto& F, typename T>
auto Apply(const void* first, const void* second, int64_t i) {
  if constexpr (std::is_invocable_v<decltype(F), T>) {
    return F(Element<T>(first, i));
  } else {
    return F(Element<T>(first, i), Element<T>(second, i));
  }
}

// The index of F's last input.
template <auto& F, typename T>
inline constexpr int kLastInput = std::is_invocable_v<decltype(F), T> ? 0 : 1;

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_ARITHMETIC_H_
