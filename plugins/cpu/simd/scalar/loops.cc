// Every loop in plain C++. This is the whole device under `simd=none`, and
// otherwise whatever has no vector form.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/minifloat.h"
#include "plugins/cpu/simd/scalar/complex_loops.h"
#include "plugins/cpu/simd/scalar/map_and_fold.h"

namespace tp::cpu {
namespace {

template <typename T>
void Select(void* out, const void* const* in, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] =
        Element<T>(in[Element<bool>(in[0], i) ? 1 : 2], i);
  }
}

template <typename T>
void Clip(void* out, const void* const* in, int64_t count) {
  const auto* x = static_cast<const T*>(in[0]);
  const auto* low = static_cast<const T*>(in[1]);
  const auto* high = static_cast<const T*>(in[2]);
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = Clamp(x[i], low[i], high[i]);
  }
}

template <typename... T>
void SetClips(Loops& loops, Types<T...>) {
  (loops.map.Set("clip", kDtypeOf<T>, Clip<T>), ...);
}

template <bool kLargest, typename T>
int64_t Search(void* best, const void* in, int64_t count) {
  T extreme = Element<T>(best, 0);
  int64_t position = -1;
  for (int64_t i = 0; i < count && !IsNan(extreme); ++i) {
    const T x = Element<T>(in, i);
    if (kLargest ? x <= extreme : x >= extreme) continue;
    extreme = x;
    position = i;
  }
  *static_cast<T*>(best) = extreme;
  return position;
}

template <auto& F, typename... T>
void SetMap(Loops& loops, std::string_view name, Types<T...>) {
  (loops.map.Set(name, kDtypeOf<T>, Map<F, T>), ...);
}

template <auto& F, typename... T>
void SetMapAndFold(Loops& loops, std::string_view name, Types<T...> types) {
  SetMap<F>(loops, name, types);
  (loops.fold.Set(name, kDtypeOf<T>, Fold<F, T>), ...);
}

void SetArithmetic(Loops& loops) {
  SetMapAndFold<kAdd>(loops, "add", kReals);
  SetMapAndFold<kMultiply>(loops, "multiply", kReals);
  SetMapAndFold<kMaximum>(loops, "maximum", kReals);
  SetMapAndFold<kMinimum>(loops, "minimum", kReals);
  SetMap<kSubtract>(loops, "subtract", kNumbers);
  SetMap<kDivide>(loops, "divide", kFloats);
  SetMap<kReciprocal>(loops, "reciprocal", kFloats);
  SetMap<kSquare>(loops, "square", kFloats);
  SetMap<kFloorDivide>(loops, "floor_divide", kNumbers);
  SetMap<kRemainder>(loops, "remainder", kNumbers);
  SetMap<kPow>(loops, "pow", kNumbers);
  SetClips(loops, kNumbers);
  SetMap<kAbs>(loops, "abs", kNumbers);
  SetMap<kNegative>(loops, "negative", kNumbers);
  SetMap<kSign>(loops, "sign", kNumbers);
  SetMap<kEqual>(loops, "equal", kReals);
  SetMap<kNotEqual>(loops, "not_equal", kReals);
  SetMap<kLess>(loops, "less", kReals);
  SetMap<kLessEqual>(loops, "less_equal", kReals);
  SetMap<kAnd>(loops, "bitwise_and", kBools + kIntegers);
  SetMap<kOr>(loops, "bitwise_or", kBools + kIntegers);
  SetMap<kXor>(loops, "bitwise_xor", kBools + kIntegers);
  SetMap<kInvert>(loops, "bitwise_invert", kBools + kIntegers);
  SetMap<kAnd>(loops, "logical_and", kBools);
  SetMap<kOr>(loops, "logical_or", kBools);
  SetMap<kXor>(loops, "logical_xor", kBools);
  SetMap<kInvert>(loops, "logical_not", kBools);
  SetMap<kIsNan>(loops, "isnan", kNumbers);
  SetMap<kIsInf>(loops, "isinf", kNumbers);
  SetMap<kIsFinite>(loops, "isfinite", kNumbers);
  SetMap<kShiftLeft>(loops, "bitwise_left_shift", kIntegers);
  SetMap<kShiftRight>(loops, "bitwise_right_shift", kIntegers);
  SetMap<kSqrt>(loops, "sqrt", kFloats);
  SetMap<kFloor>(loops, "floor", kFloats);
  SetMap<kCeil>(loops, "ceil", kFloats);
  SetMap<kTrunc>(loops, "trunc", kFloats);
  SetMap<kRound>(loops, "round", kFloats);
  SetMap<kLogAddExp>(loops, "logaddexp", kFloats);
  SetMap<kRelu>(loops, "nn.relu", kFloats);
  SetMap<kGelu>(loops, "nn.gelu", kFloats);
  SetMap<kGeluTanh>(loops, "nn.gelu approximate", kFloats);
  SetMap<kSigmoid>(loops, "nn.sigmoid", kFloats);
  SetMap<kSilu>(loops, "nn.silu", kFloats);
}

void SetLibm(Loops& loops) {
#define TP_UNARY(name)                                              \
  static constexpr auto name = [](auto x) { return std::name(x); }; \
  SetMap<name>(loops, #name, kFloats)
#define TP_BINARY(name)                                                        \
  static constexpr auto name = [](auto a, auto b) { return std::name(a, b); }; \
  SetMap<name>(loops, #name, kFloats)
  TP_UNARY(exp);
  TP_UNARY(expm1);
  TP_UNARY(log);
  TP_UNARY(log1p);
  TP_UNARY(log2);
  TP_UNARY(log10);
  TP_UNARY(sin);
  TP_UNARY(cos);
  TP_UNARY(tan);
  TP_UNARY(asin);
  TP_UNARY(acos);
  TP_UNARY(atan);
  TP_UNARY(sinh);
  TP_UNARY(cosh);
  TP_UNARY(tanh);
  TP_UNARY(asinh);
  TP_UNARY(acosh);
  TP_UNARY(atanh);
  TP_UNARY(erf);
  TP_UNARY(signbit);
  TP_BINARY(atan2);
  TP_BINARY(hypot);
  TP_BINARY(copysign);
  TP_BINARY(nextafter);
#undef TP_UNARY
#undef TP_BINARY
}

// The one op that cannot be done in float32 and then rounded.
template <typename Half>
constexpr auto kNextHalf = [](uint16_t from, uint16_t to) -> uint16_t {
  const float a = Half::Widen(from);
  const float b = Half::Widen(to);
  if (IsNan(a)) return from;
  if (IsNan(b) || a == b) return to;
  if (a == 0) return (to & 0x8000) | 1;
  return (a < b) == (a > 0) ? from + 1 : from - 1;
};

template <typename Format>
void SetMinifloat(Loops& loops, DLDataType dtype) {
  loops.map.Set(CastTo(kFloat32), dtype,
                Map<Format::Widen, typename Format::Bits>);
  loops.map.Set(CastTo(dtype), kFloat32, Map<Format::Narrow, float>);
}

template <typename... To>
void SetCasts(Loops& loops, Types<To...>) {
  (SetMap<kCast<To>>(loops, CastTo(kDtypeOf<To>), kReals), ...);

  static constexpr auto kToOdd = [](auto x) { return RoundToOdd(x); };
  SetMap<kToOdd>(loops, "round to odd",
                 Types<int32_t, uint32_t, int64_t, uint64_t, double>());

  using enum Specials;
  const auto float8 = [](uint8_t code) { return DLDataType{code, 8, 1}; };
  SetMinifloat<Float16>(loops, kFloat16);
  SetMinifloat<Bfloat16>(loops, kBfloat16);
  SetMinifloat<Minifloat<3, 4, 3, kIeee>>(loops, float8(kDLFloat8_e3m4));
  SetMinifloat<Minifloat<4, 3, 7, kIeee>>(loops, float8(kDLFloat8_e4m3));
  SetMinifloat<Minifloat<4, 3, 7, kFinite>>(loops, float8(kDLFloat8_e4m3fn));
  SetMinifloat<Minifloat<4, 3, 8, kUnsignedZero>>(loops,
                                                  float8(kDLFloat8_e4m3fnuz));
  SetMinifloat<Minifloat<4, 3, 11, kUnsignedZero>>(
      loops, float8(kDLFloat8_e4m3b11fnuz));
  SetMinifloat<Minifloat<5, 2, 15, kIeee>>(loops, float8(kDLFloat8_e5m2));
  SetMinifloat<Minifloat<5, 2, 16, kUnsignedZero>>(loops,
                                                   float8(kDLFloat8_e5m2fnuz));
  SetMinifloat<Float8E8M0>(loops, float8(kDLFloat8_e8m0fnu));
}

template <typename... T>
void SetSearches(Loops& loops, Types<T...>) {
  (loops.search.Set("argmax", kDtypeOf<T>, Search<true, T>), ...);
  (loops.search.Set("argmin", kDtypeOf<T>, Search<false, T>), ...);
}

void SetWideComparisons(Loops& loops) {
  SetMap<kCast<Int128>>(loops, CastTo(kInt128), kBools + kIntegers);
  loops.map.Set("equal", kInt128, Map<kEqual, Int128>);
  loops.map.Set("not_equal", kInt128, Map<kNotEqual, Int128>);
  loops.map.Set("less", kInt128, Map<kLess, Int128>);
  loops.map.Set("less_equal", kInt128, Map<kLessEqual, Int128>);
}

// `where` only moves bits, so it is filed under the unsigned dtype of each
// size.
template <typename... T>
void SetSelects(Loops& loops, Types<T...>) {
  (loops.map.Set("where", {kDLUInt, 8 * sizeof(T), 1}, Select<T>), ...);
}

}  // namespace

Loops ScalarLoops() {
  Loops loops;
  SetArithmetic(loops);
  SetLibm(loops);
  loops.map.Set("count", kDtypeOf<uint32_t>, EvenSteps<uint32_t>::Write);
  loops.map.Set("count", kDtypeOf<uint64_t>, EvenSteps<uint64_t>::Write);
  loops.map.Set("count", kDtypeOf<double>, EvenSteps<double>::Write);
  loops.map.Set("nextafter", kFloat16, Map<kNextHalf<Float16>, uint16_t>);
  loops.map.Set("nextafter", kBfloat16, Map<kNextHalf<Bfloat16>, uint16_t>);
  SetCasts(loops, kReals);
  SetComplexLoops(loops);
  SetWideComparisons(loops);
  SetSearches(loops, kReals);
  SetScalarProducts(loops);
  SetScalarWindows(loops);
  SetSelects(loops, kUnsigned + Types<std::array<uint64_t, 2>>());
  return loops;
}

}  // namespace tp::cpu
