// The vector loops of arithmetic, comparisons and logic on real numbers.
// Highway compiles this file once for each instruction set, by including it
// again.

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/minifloat.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/elementwise.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

// The scalar loop has the same body. One template cannot serve both, since a
// function is compiled for the instruction set of the place that defines it.
template <typename T>
void Clip(void* out, const void* const* in, int64_t count) {
  const auto* x = static_cast<const T*>(in[0]);
  const auto* low = static_cast<const T*>(in[1]);
  const auto* high = static_cast<const T*>(in[2]);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = Clamp(x[i], low[i], high[i]);
  }
}

template <typename... T>
void SetClips(Loops& loops, Types<T...>) {
  (loops.map.Set("clip", kDtypeOf<T>, Clip<T>), ...);
}

// Inlining Write here compiles it for this instruction set.
template <typename T>
void Count(void* out, const void* const* in, int64_t count) {
  EvenSteps<T>::Write(out, in, count);
}

template <typename... T>
void SetCounts(Loops& loops, Types<T...>) {
  (loops.map.Set("count", kDtypeOf<T>, Count<T>), ...);
}

// F on bfloat16, widened and narrowed in registers. A 32-bit lane holds two
// elements, so that neither has to change its lane.
template <auto& F>
void MapBfloat16(void* out, const void* const* in, int64_t count) {
  const auto* a = static_cast<const uint16_t*>(in[0]);
  const auto* b = static_cast<const uint16_t*>(in[kLastInput<F, float>]);
  auto* result = static_cast<uint16_t*>(out);
  const auto of_upper = [](uint32_t x, uint32_t y) HWY_ATTR {
    const auto first = std::bit_cast<float>(x);
    const auto second = std::bit_cast<float>(y);
    return Bfloat16::Round(Apply<F, float>(&first, &second, 0));
  };
  constexpr uint32_t kUpper = 0xffff0000;
  using Two [[gnu::may_alias, gnu::aligned(2)]] = uint32_t;
#pragma omp simd
  for (int64_t i = 0; i < count / 2; ++i) {
    const uint32_t x = reinterpret_cast<const Two*>(a)[i];
    const uint32_t y = reinterpret_cast<const Two*>(b)[i];
    reinterpret_cast<Two*>(result)[i] =
        (of_upper(x & kUpper, y & kUpper) & kUpper) |
        of_upper(x << 16, y << 16) >> 16;
  }
  if (const int64_t i = count - 1; count % 2 != 0) {
    result[i] = of_upper(uint32_t{a[i]} << 16, uint32_t{b[i]} << 16) >> 16;
  }
}

// The compiler vectorises arithmetic on bytes, but little of that on bools.
template <auto& F>
void SetForBools(Loops& loops, std::initializer_list<std::string_view> names) {
  static constexpr auto kOnBytes = [](uint8_t a, uint8_t b) -> uint8_t {
    return F(kTruth(a), kTruth(b));
  };
  for (const std::string_view name : names) {
    loops.map.Set(name, kDtypeOf<bool>, Map<kOnBytes, uint8_t>);
  }
}

void SetBools(Loops& loops) {
  SetForBools<kAnd>(loops,
                    {"bitwise_and", "logical_and", "multiply", "minimum"});
  SetForBools<kOr>(loops, {"bitwise_or", "logical_or", "add", "maximum"});
  SetForBools<kXor>(loops, {"bitwise_xor", "logical_xor", "not_equal"});
  SetForBools<kEqual>(loops, {"equal"});
  SetForBools<kLess>(loops, {"less"});
  SetForBools<kLessEqual>(loops, {"less_equal"});
  SetMap<kInvert>(loops, "bitwise_invert", kBools);
  SetMap<kInvert>(loops, "logical_not", kBools);
}

void SetArithmetic(Loops& loops) {
  SetSignless<kAdd>(loops, "add", kUnsigned);
  SetSignless<kSubtract>(loops, "subtract", kUnsigned);
  SetSignless<kMultiply>(loops, "multiply", kUnsigned);
  SetSignless<kEqual>(loops, "equal", kUnsigned);
  SetSignless<kNotEqual>(loops, "not_equal", kUnsigned);
  SetSignless<kAnd>(loops, "bitwise_and", kUnsigned);
  SetSignless<kOr>(loops, "bitwise_or", kUnsigned);
  SetSignless<kXor>(loops, "bitwise_xor", kUnsigned);
  SetSignless<kInvert>(loops, "bitwise_invert", kUnsigned);
  SetMap<kAdd>(loops, "add", kFloats);
  SetMap<kSubtract>(loops, "subtract", kFloats);
  SetMap<kMultiply>(loops, "multiply", kFloats);
  SetMap<kDivide>(loops, "divide", kFloats);
  SetMap<kEqual>(loops, "equal", kFloats);
  SetMap<kNotEqual>(loops, "not_equal", kFloats);
  SetMap<kSqrt>(loops, "sqrt", kFloats);
  SetMap<kRound>(loops, "round", kFloats);
  SetMap<kFloor>(loops, "floor", kFloats);
  SetMap<kCeil>(loops, "ceil", kFloats);
  SetMap<kTrunc>(loops, "trunc", kFloats);
  SetMap<kSquare>(loops, "square", kFloats);
  SetMap<kReciprocal>(loops, "reciprocal", kFloats);
  SetMap<kSignBit>(loops, "signbit", kFloats);
  SetMap<kCopySign>(loops, "copysign", kFloats);
  SetMap<kNextAfter>(loops, "nextafter", kFloats);
  SetMap<kRelu>(loops, "nn.relu", kFloats);
  SetSignless<kNegative>(loops, "negative", kUnsigned);
  SetMap<kNegative>(loops, "negative", kFloats);
  SetMap<kAbs>(loops, "abs", kNumbers);
  SetMap<kMaximum>(loops, "maximum", kNumbers);
  SetMap<kMinimum>(loops, "minimum", kNumbers);
  SetClips(loops, kNumbers);
  SetCounts(loops, Types<uint32_t, uint64_t, double>());
  SetMap<kLess>(loops, "less", kNumbers);
  SetMap<kLessEqual>(loops, "less_equal", kNumbers);
  SetMap<kSign>(loops, "sign", kNumbers);
  SetMap<kIsNan>(loops, "isnan", kNumbers);
  SetMap<kIsInf>(loops, "isinf", kNumbers);
  SetMap<kIsFinite>(loops, "isfinite", kNumbers);
}

void SetHalves(Loops& loops) {
  for (const DLDataType half : {kFloat16, kBfloat16}) {
    loops.map.Set("abs", half, Map<kHalfAbs, uint16_t>);
    loops.map.Set("negative", half, Map<kHalfNegative, uint16_t>);
    loops.map.Set("signbit", half, Map<kHalfSignBit, uint16_t>);
    loops.map.Set("copysign", half, Map<kHalfCopySign, uint16_t>);
  }
  loops.map.Set("direct add", kBfloat16, MapBfloat16<kAdd>);
  loops.map.Set("direct subtract", kBfloat16, MapBfloat16<kSubtract>);
  loops.map.Set("direct multiply", kBfloat16, MapBfloat16<kMultiply>);
  loops.map.Set("direct divide", kBfloat16, MapBfloat16<kDivide>);
  loops.map.Set("direct square", kBfloat16, MapBfloat16<kSquare>);
  loops.map.Set("direct reciprocal", kBfloat16, MapBfloat16<kReciprocal>);
  loops.map.Set("direct maximum", kBfloat16, MapBfloat16<kMaximum>);
  loops.map.Set("direct minimum", kBfloat16, MapBfloat16<kMinimum>);
}

}  // namespace

void InstallElementwise(Loops& loops) {
  SetArithmetic(loops);
  SetBools(loops);
  SetHalves(loops);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
