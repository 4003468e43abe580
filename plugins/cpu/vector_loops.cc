// The loops that have a vector form. Highway compiles this file once for each
// instruction set, by including it again.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>
#include <vector>

#include "plugins/cpu/arithmetic.h"
#include "plugins/cpu/loops.h"
#include "plugins/cpu/minifloat.h"
#include "plugins/cpu/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/vector_loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/vector_math-inl.h"
#include "plugins/cpu/vector_rows-inl.h"
#include "plugins/cpu/vector_transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

// The compiler vectorises simple functions as well as we could.
template <auto& F, typename T>
void Map(void* out, const void* const* in, int64_t count) {
  const void* first = in[0];
  const void* second = in[kLastInput<F, T>];
  auto* result = static_cast<decltype(Apply<F, T>(first, second, 0))*>(out);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) result[i] = Apply<F, T>(first, second, i);
}

template <typename T>
void Select(void* out, const void* const* in, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(in[0]);
  const auto* yes = static_cast<const T*>(in[1]);
  const auto* no = static_cast<const T*>(in[2]);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const T a = yes[i];
    const T b = no[i];
    static_cast<T*>(out)[i] = condition[i] != 0 ? a : b;
  }
}

template <Floats (*F)(Floats)>
void MapFloats(void* out, const void* const* in, int64_t count) {
  Transform(static_cast<float*>(out), static_cast<const float*>(in[0]), count,
            [](Floats x) HWY_ATTR { return F(x); });
}

// Only from AVX2 on does Highway convert in hardware. Its emulation truncates,
// and knows no infinity.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
constexpr hn::Rebind<hwy::float16_t, FloatTag> kHalfTag;

void WidenFloat16(void* out, const void* const* in, int64_t count) {
  const auto* from = static_cast<const hwy::float16_t*>(in[0]);
  auto* to = static_cast<float*>(out);
  int64_t i = 0;
  for (; i + kFloatLanes <= count; i += kFloatLanes) {
    hn::StoreU(hn::PromoteTo(kFloatTag, hn::LoadU(kHalfTag, from + i)),
               kFloatTag, to + i);
  }
  const void* rest = from + i;
  Map<Float16::Widen, uint16_t>(to + i, &rest, count - i);
}

void NarrowFloat16(void* out, const void* const* in, int64_t count) {
  const auto* from = static_cast<const float*>(in[0]);
  auto* to = static_cast<hwy::float16_t*>(out);
  int64_t i = 0;
  for (; i + kFloatLanes <= count; i += kFloatLanes) {
    hn::StoreU(hn::DemoteTo(kHalfTag, hn::LoadU(kFloatTag, from + i)), kHalfTag,
               to + i);
  }
  const void* rest = from + i;
  Map<Float16::Narrow, float>(to + i, &rest, count - i);
}
#else
constexpr MapLoop WidenFloat16 = Map<Float16::Widen, uint16_t>;
constexpr MapLoop NarrowFloat16 = Map<Float16::Narrow, float>;
#endif

// Integers may be combined in any order, so the compiler vectorises this too.
template <auto& F, typename T>
void FoldIntegers(void* out, const void* in, int64_t count) {
  using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
  const auto* values = static_cast<const Stored*>(in);
  Stored total = values[0];
  for (int64_t i = 1; i < count; ++i) total = F(total, values[i]);
  *static_cast<T*>(out) = total;
}

template <typename T, T (*F)(const T*, int64_t)>
void FoldFloats(void* out, const void* in, int64_t count) {
  *static_cast<T*>(out) = F(static_cast<const T*>(in), count);
}

template <auto& F, typename... T>
void SetMap(Loops& loops, std::string_view name, Types<T...>) {
  (loops.map.Set(name, kDtypeOf<T>, Map<F, T>), ...);
}

template <auto& F, typename... T>
void SetFold(Loops& loops, std::string_view name, Types<T...>) {
  (loops.fold.Set(name, kDtypeOf<T>, FoldIntegers<F, T>), ...);
}

template <typename To, typename... From>
void SetCast(Loops& loops) {
  SetMap<kCast<To>>(loops, CastTo(kDtypeOf<To>), Types<From...>());
}

template <typename T>
void SetFloatLoops(Loops& loops) {
  loops.fold.Set("add", kDtypeOf<T>, FoldFloats<T, Sum<T>>);
  loops.fold.Set("maximum", kDtypeOf<T>, FoldFloats<T, Extreme<T, true>>);
  loops.fold.Set("minimum", kDtypeOf<T>, FoldFloats<T, Extreme<T, false>>);
}

}  // namespace

void InstallProducts(Loops& loops);  // In vector_matrix.cc.

void Install(Loops& loops) {
  // The dtypes of images, indices and activations.
  constexpr Types<uint8_t, int32_t, int64_t> kWhole;
  constexpr auto kCommon = kWhole + kFloats;
  SetMap<kAdd>(loops, "add", kCommon);
  SetMap<kSubtract>(loops, "subtract", kCommon);
  SetMap<kMultiply>(loops, "multiply", kCommon);
  SetMap<kDivide>(loops, "divide", kFloats);
  SetMap<kMaximum>(loops, "maximum", kCommon);
  SetMap<kMinimum>(loops, "minimum", kCommon);
  SetMap<kAbs>(loops, "abs", kFloats);
  SetMap<kNegative>(loops, "negative", kFloats);
  SetMap<kSqrt>(loops, "sqrt", kFloats);
  SetMap<kRound>(loops, "round", kFloats);
  SetMap<kFloor>(loops, "floor", kFloats);
  SetMap<kRelu>(loops, "nn.relu", kFloats);
  SetMap<kEqual>(loops, "equal", kCommon);
  SetMap<kNotEqual>(loops, "not_equal", kCommon);
  SetMap<kLess>(loops, "less", kCommon);
  SetMap<kLessEqual>(loops, "less_equal", kCommon);
  SetMap<kAnd>(loops, "bitwise_and", kBools + kWhole);
  SetMap<kOr>(loops, "bitwise_or", kBools + kWhole);
  SetMap<kXor>(loops, "bitwise_xor", kBools + kWhole);
  SetMap<kInvert>(loops, "bitwise_invert", kBools);
  loops.map.Set("where", kDtypeOf<uint32_t>, Select<uint32_t>);
  loops.map.Set("where", kDtypeOf<uint64_t>, Select<uint64_t>);

  loops.map.Set("exp", kFloat32, MapFloats<Exp>);
  loops.map.Set("log", kFloat32, MapFloats<Log>);
  loops.map.Set("tanh", kFloat32, MapFloats<Tanh>);
  loops.map.Set("erf", kFloat32, MapFloats<Erf>);
  loops.map.Set("nn.gelu", kFloat32, MapFloats<Gelu>);
  loops.map.Set("nn.gelu approximate", kFloat32, MapFloats<GeluTanh>);

  SetCast<float, bool, uint8_t, int8_t, int16_t, int32_t, int64_t, double>(
      loops);
  SetCast<double, int32_t, float>(loops);
  SetCast<int32_t, int64_t, float>(loops);
  SetCast<int64_t, bool, uint8_t, int32_t>(loops);
  SetCast<bool, int64_t, float>(loops);
  loops.map.Set(CastTo(kFloat32), kFloat16, WidenFloat16);
  loops.map.Set(CastTo(kFloat16), kFloat32, NarrowFloat16);
  loops.map.Set(CastTo(kFloat32), kBfloat16, Map<Bfloat16::Widen, uint16_t>);
  loops.map.Set(CastTo(kBfloat16), kFloat32, Map<Bfloat16::Narrow, float>);

  SetFold<kAdd>(loops, "add", Types<int64_t, uint64_t>());
  SetFold<kMaximum>(loops, "maximum", kBools + kWhole);
  SetFold<kMinimum>(loops, "minimum", kBools + kWhole);
  SetFloatLoops<float>(loops);
  SetFloatLoops<double>(loops);
  loops.rows = {Softmax, Attend, LayerNorm, SoftmaxColumns};
  loops.transpose32 = Transpose32;
  InstallProducts(loops);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS

#if HWY_ONCE

namespace tp::cpu {

std::vector<InstructionSet> InstructionSets() {
  std::vector<InstructionSet> sets;
  const auto offer = [&](int64_t target, InstructionSet set) {
    if (set.install != nullptr && (hwy::SupportedTargets() & target) != 0) {
      sets.push_back(set);
    }
  };
  offer(HWY_AVX3, {"avx3", HWY_CHOOSE_AVX3(Install)});
  offer(HWY_AVX2, {"avx2", HWY_CHOOSE_AVX2(Install)});
  offer(HWY_SSE4, {"sse4", HWY_CHOOSE_SSE4(Install)});
  offer(HWY_NEON, {"neon", HWY_CHOOSE_NEON(Install)});
  return sets;
}

}  // namespace tp::cpu

#endif  // HWY_ONCE
