// The vector loops that divide, shift and raise integers. Highway compiles this
// file once for each instruction set, by including it again.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/integer_arithmetic.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

// Floored division of integers that Float holds exactly, with at least a bit to
// spare. Their quotient is never so near a whole number that it rounds to one.
template <typename Float>
constexpr auto kQuotientIn = []<typename T>(T a, T b) -> T {
  using Whole = std::conditional_t<sizeof(T) < 4, int32_t, T>;
  const bool usual = (b != 0) & (std::is_unsigned_v<T> | (b != T(-1)));
  const T divisor = usual ? b : 1;
  const auto quotient = static_cast<Whole>(
      std::floor(static_cast<Float>(a) / static_cast<Float>(divisor)));
  return kMultiply(static_cast<T>(quotient), usual ? T{1} : b);
};
template <typename Float>
constexpr auto kRemainderIn = []<typename T>(T a, T b) -> T {
  const T rest = kSubtract(a, kMultiply(kQuotientIn<Float>(a, b), b));
  return b == 0 ? 0 : rest;
};

// The same for 64-bit integers below 2^50 (2^49 if signed) in size. Not every
// instruction set converts vectors of those, but adding kShift leaves a whole
// number in the low bits of a float64.
constexpr double kShift = 0x1.8p52;
constexpr auto kSmallQuotient = [](int64_t a, int64_t b) -> int64_t {
  const auto exact = [](int64_t x) {
    return std::bit_cast<double>(x + BitsOf(kShift)) - kShift;
  };
  const double quotient = std::floor(exact(a) / exact(b));
  return b == 0 ? 0 : kSubtract(BitsOf(quotient + kShift), BitsOf(kShift));
};
constexpr auto kSmallRemainder = [](int64_t a, int64_t b) -> int64_t {
  return b == 0 ? 0 : a - kSmallQuotient(a, b) * b;
};

// Divides all elements by one positive divisor. It multiplies by the
// reciprocal, rounded up to 64 bits, which is exact for dividends of 63 bits.
template <bool kQuotient>
void DivideByOne(int64_t* out, const int64_t* in, int64_t divisor,
                 int64_t count) {
  __extension__ using Wide = unsigned __int128;
  const int shift = std::bit_width<uint64_t>(divisor - 1);
  const auto reciprocal = static_cast<uint64_t>(
      ((Wide{1} << (63 + shift)) + divisor - 1) / divisor);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t sign = in[i] >> 63;  // x // d is ~(~x // d).
    const uint64_t twice = 2 * Wrapping(in[i] ^ sign);
    const uint64_t high = Wide{twice} * reciprocal >> 64;
    const int64_t quotient = static_cast<int64_t>(high >> shift) ^ sign;
    out[i] =
        kQuotient ? quotient : kSubtract(in[i], kMultiply(quotient, divisor));
  }
}

// Takes the fastest way that suits each block.
template <bool kQuotient, typename T>
void DivideWide(void* result, const void* const* in, int64_t count) {
  constexpr uint64_t kBias = std::is_signed_v<T> ? uint64_t{1} << 49 : 0;
  for (int64_t done = 0; done < count; done += kBlockLength) {
    const int64_t length = std::min(kBlockLength, count - done);
    const int64_t* a = static_cast<const int64_t*>(in[0]) + done;
    const int64_t* b = static_cast<const int64_t*>(in[1]) + done;
    int64_t* out = static_cast<int64_t*>(result) + done;
    uint64_t bits = 0;
    int64_t differences = 0;
    for (int64_t i = 0; i < length; ++i) {
      bits |= (Wrapping(a[i]) + kBias) | (Wrapping(b[i]) + kBias);
      differences |= b[i] ^ b[0];
    }
    const std::array<const void*, 2> block = {a, b};
    if (bits >> 50 == 0) {
      (kQuotient ? Map<kSmallQuotient, int64_t>
                 : Map<kSmallRemainder, int64_t>)(out, block.data(), length);
    } else if (differences == 0 && b[0] > 0 &&
               (std::is_signed_v<T> || bits >> 63 == 0)) {
      DivideByOne<kQuotient>(out, a, b[0], length);
    } else {
      (kQuotient ? Map<kFloorDivide, T> : Map<kRemainder, T>)(out, block.data(),
                                                              length);
    }
  }
}

template <typename... T>
void SetWideDivisions(Loops& loops, Types<T...>) {
  (loops.map.Set("floor_divide", kDtypeOf<T>, DivideWide<true, T>), ...);
  (loops.map.Set("remainder", kDtypeOf<T>, DivideWide<false, T>), ...);
}

// Before AVX-512, the lanes of a vector of narrow integers can only be shifted
// all alike. That is the usual case.
template <bool kLeft, typename T>
void Shift(void* out, const void* const* in, int64_t count) {
  const auto* counts = static_cast<const T*>(in[1]);
  T differences = 0;
  for (int64_t i = 0; i < count; ++i) differences |= counts[i] ^ counts[0];
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  const auto* x = static_cast<const T*>(in[0]);
  auto* result = static_cast<T*>(out);
  int64_t i = 0;
  if (count > 0 && differences == 0 && Wrapping(counts[0]) < 8 * sizeof(T)) {
    const int bits = Wrapping(counts[0]);
    for (; i + kLanes <= count; i += kLanes) {
      const auto lanes = hn::LoadU(kTag, x + i);
      hn::StoreU(kLeft ? hn::ShiftLeftSame(lanes, bits)
                       : hn::ShiftRightSame(lanes, bits),
                 kTag, result + i);
    }
  }
  const std::array<const void*, 2> rest = {x + i, counts + i};
  (kLeft ? Map<kShiftLeft, T> : Map<kShiftRight, T>)(result + i, rest.data(),
                                                     count - i);
}

template <typename... T>
void SetNarrowShifts(Loops& loops, Types<T...>) {
  (loops.map.Set("bitwise_left_shift", kDtypeOf<T>,
                 Shift<true, std::make_unsigned_t<T>>),
   ...);
  (loops.map.Set("bitwise_right_shift", kDtypeOf<T>, Shift<false, T>), ...);
}

// Squares and multiplies a block at a time, from the highest bit that any of
// its exponents has.
template <typename T>
void IntegerPower(void* out, const void* const* in, int64_t count) {
  for (int64_t done = 0; done < count; done += kBlockLength) {
    const int64_t length = std::min(kBlockLength, count - done);
    const T* bases = static_cast<const T*>(in[0]) + done;
    const T* exponents = static_cast<const T*>(in[1]) + done;
    T bits = 0;
    for (int64_t i = 0; i < length; ++i) bits |= exponents[i];
    CheckExponent(bits);
    std::array<T, kBlockLength> powers;
    T bit = std::bit_floor<std::make_unsigned_t<T>>(bits);
    const auto factor = [&](int64_t i) HWY_ATTR {
      const T base = bases[i];
      return (exponents[i] & bit) != 0 ? base : T{1};
    };
    for (int64_t i = 0; i < length; ++i) powers[i] = factor(i);
    while ((bit >>= 1) != 0) {
      for (int64_t i = 0; i < length; ++i) {
        powers[i] = kMultiply(kSquare(powers[i]), factor(i));
      }
    }
    std::copy_n(powers.begin(), length, static_cast<T*>(out) + done);
  }
}

template <typename... T>
void SetPowers(Loops& loops, Types<T...>) {
  (loops.map.Set("pow", kDtypeOf<T>, IntegerPower<T>), ...);
}

}  // namespace

void InstallIntegerArithmetic(Loops& loops) {
  constexpr Types<int8_t, uint8_t, int16_t, uint16_t> kNarrow;
  constexpr Types<int32_t, uint32_t> kMiddle;
  constexpr Types<int64_t, uint64_t> kWide;
  SetNarrowShifts(loops, kNarrow);
  SetSignless<kShiftLeft>(loops, "bitwise_left_shift",
                          Types<uint32_t, uint64_t>());
  SetMap<kShiftRight>(loops, "bitwise_right_shift", kMiddle + kWide);
  SetMap<kQuotientIn<float>>(loops, "floor_divide", kNarrow);
  SetMap<kRemainderIn<float>>(loops, "remainder", kNarrow);
  SetMap<kQuotientIn<double>>(loops, "floor_divide", kMiddle);
  SetMap<kRemainderIn<double>>(loops, "remainder", kMiddle);
  SetWideDivisions(loops, kWide);
  SetPowers(loops, kIntegers);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
