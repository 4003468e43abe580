// The floating-point formats narrower than float32, which are computed in
// float32.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_MINIFLOAT_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_MINIFLOAT_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace tp::cpu {

inline constexpr uint32_t kFloatInfinity = 0x7f800000;
inline constexpr uint32_t kFloatNan = 0x7fc00000;
inline constexpr uint32_t kFloatMagnitude = 0x7fffffff;

enum class Specials : uint8_t {
  kIeee,          // The top exponent holds the infinities and NaNs.
  kFinite,        // No infinity; all ones is NaN.
  kUnsignedZero,  // No infinity; what would be -0 is NaN.
};

// Narrow rounds to nearest even. What is too large becomes infinite or, in a
// format with no infinity, NaN. Neither direction branches, so both vectorise.
template <int kExponent, int kMantissa, int kBias, Specials kSpecials>
struct Minifloat {
  using Bits =
      std::conditional_t<(kExponent + kMantissa > 7), uint16_t, uint8_t>;

  static float Widen(Bits bits) {
    const uint32_t magnitude = bits & (kSign - 1);
    const float subnormal = static_cast<float>(static_cast<int>(magnitude)) *
                            std::bit_cast<float>(kSmallestSubnormal);
    uint32_t wide = magnitude < (1U << kMantissa)
                        ? std::bit_cast<uint32_t>(subnormal)
                        : (magnitude << kShift) + kRebias;
    if constexpr (kSpecials == Specials::kIeee) {
      wide |= magnitude >= kOverflow ? kFloatInfinity : 0;
    } else {
      const uint32_t code = kSpecials == Specials::kFinite ? magnitude : bits;
      wide = code == kOverflow ? kFloatNan : wide;
    }
    return std::bit_cast<float>(wide | (bits & kSign) << kSignShift);
  }

  static Bits Narrow(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t wide = bits & kFloatMagnitude;
    // Adding this number moves a subnormal's last bit to the last bit of the
    // float32, so that the hardware rounds it.
    constexpr uint32_t kRounder = kSmallestSubnormal + (23U << 23);
    const float aligned = std::abs(value) + std::bit_cast<float>(kRounder);
    const uint32_t half = (1U << (kShift - 1)) - 1 + (wide >> kShift & 1);
    uint32_t narrow = wide < kRebias + (1U << 23)
                          ? std::bit_cast<uint32_t>(aligned) - kRounder
                          : (wide - kRebias + half) >> kShift;
    narrow = std::min(narrow, kOverflow);
    if constexpr (kSpecials == Specials::kIeee) {
      narrow |= wide > kFloatInfinity ? 1U << (kMantissa - 1) : 0;
    }
    const bool is_signed = kSpecials != Specials::kUnsignedZero || narrow != 0;
    return narrow | (is_signed ? bits >> kSignShift & kSign : 0);
  }

 private:
  static constexpr int kShift = 23 - kMantissa;
  static constexpr int kSignShift = 31 - kExponent - kMantissa;
  static constexpr uint32_t kSign = 1U << (kExponent + kMantissa);
  static constexpr uint32_t kRebias = (127U - kBias) << 23;
  static constexpr uint32_t kSmallestSubnormal = (128U - kBias - kMantissa)
                                                 << 23;
  // The code that follows the largest finite value.
  static constexpr uint32_t kOverflow =
      kSpecials == Specials::kIeee     ? kSign - (1U << kMantissa)
      : kSpecials == Specials::kFinite ? kSign - 1
                                       : kSign;
};

using Float16 = Minifloat<5, 10, 15, Specials::kIeee>;

// The upper half of a float32.
struct Bfloat16 {
  using Bits = uint16_t;

  static float Widen(Bits bits) {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
  static Bits Narrow(float value) { return Round(value) >> 16; }
  // Has the narrow value in its upper half.
  static uint32_t Round(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    return std::isnan(value) ? bits | kFloatNan : rounded;
  }
};

// The exponent of a float32: powers of two, with no sign and no zero. Ties
// round up.
struct Float8E8M0 {
  using Bits = uint8_t;
  static constexpr uint32_t kSmallest = 1U << 22;  // 2^-127, a subnormal.

  static float Widen(Bits bits) {
    return std::bit_cast<float>(
        bits == 0xff ? kFloatNan : std::max(uint32_t{bits} << 23, kSmallest));
  }
  static Bits Narrow(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    if (bits == 0 || bits >= kFloatInfinity) return 0xff;
    return bits < kSmallest + kSmallest / 2 ? 0 : (bits + (1U << 22)) >> 23;
  }
};

// Rounds to float32 so that an inexact result is odd. Narrowing that result
// gives what narrowing `value` directly would.
template <typename T>
float RoundToOdd(T value) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    // Rounding off the last 11 bits in the same way lets a double hold it.
    constexpr T kLast = 0x7ff;
    constexpr uint64_t kBias = std::is_signed_v<T> ? uint64_t{1} << 52 : 0;
    const T odd = (value | ((value & kLast) + kLast)) & ~kLast;
    value = (static_cast<uint64_t>(value) + kBias) >> 53 == 0 ? value : odd;
  }
  const auto exact = static_cast<double>(value);
  const auto nearest = static_cast<float>(exact);
  const uint32_t too_far = std::abs(nearest) > std::abs(exact) ? 1 : 0;
  // A NaN counts as inexact, and stays a NaN.
  const uint32_t inexact = nearest != exact ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - too_far) |
                              inexact);
}

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_MINIFLOAT_H_
