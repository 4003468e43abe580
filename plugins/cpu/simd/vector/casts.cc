// The vector loops of casts between real dtypes. Highway compiles this file
// once for each instruction set, by including it again.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/minifloat.h"
#include "plugins/cpu/simd/prefetch.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/casts.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

// Only AVX-512 and NEON convert between floats and 64-bit integers, but most
// values fit 32 bits.
template <typename To, typename From>
void CastThroughInt32(void* result, const void* const* inputs, int64_t count) {
  for (int64_t done = 0; done < count; done += kBlockLength) {
    const int64_t length = std::min(kBlockLength, count - done);
    const From* in = static_cast<const From*>(inputs[0]) + done;
    To* out = static_cast<To*>(result) + done;
    std::conditional_t<sizeof(From) == 8, uint64_t, uint32_t> misfits = 0;
    for (int64_t i = 0; i < length; ++i) {
      if constexpr (std::is_integral_v<From>) {
        misfits |= (Wrapping(in[i]) + (uint64_t{1} << 31)) >> 32;
      } else {
        misfits |= std::abs(in[i]) < From{0x1p31} ? 0 : -1;
      }
    }
    if (misfits != 0) {
      const void* block = in;
      Map<kCast<To>, From>(out, &block, length);
      continue;
    }
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) {
      out[i] = static_cast<To>(static_cast<int32_t>(in[i]));
    }
  }
}

// A cast for which Highway has better instructions than the compiler finds.
// kRest does the same to the elements that fill no vectors.
template <typename To, typename From, MapLoop kRest, bool kStreamed = false>
void Convert(void* out, const void* const* in, int64_t count) {
  using Wider = std::conditional_t<(sizeof(To) > sizeof(From)), To, From>;
  constexpr hn::Rebind<From, hn::ScalableTag<Wider>> kFrom;
  constexpr hn::Rebind<To, hn::ScalableTag<Wider>> kTo;
  constexpr int64_t kLanes = hn::MaxLanes(kTo);
  const auto* from = static_cast<const From*>(in[0]);
  auto* to = static_cast<To*>(out);
  const auto store = [&](auto y) HWY_ATTR {
    constexpr hn::Repartition<uint8_t, decltype(kTo)> kBytes;
    // No shorter store can bypass the caches.
    if constexpr (kStreamed && kLanes * sizeof(To) >= 16) {
      hn::Stream(hn::BitCast(kBytes, y), kBytes,
                 reinterpret_cast<uint8_t*>(to));
    } else {
      hn::StoreU(y, kTo, to);
    }
  };
  for (; count >= 4 * kLanes; count -= 4 * kLanes) {
    PrefetchNext<4 * kLanes * sizeof(From)>(from);
    if (!kStreamed) PrefetchNext<4 * kLanes * sizeof(To)>(to);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i, from += kLanes, to += kLanes) {
      auto x = hn::LoadU(kFrom, from);
      // Highway saturates, but leaves open what a NaN gives.
      if constexpr (std::is_integral_v<To>)
        x = hn::IfThenZeroElse(hn::IsNaN(x), x);
      if constexpr (sizeof(To) > sizeof(From)) {
        store(hn::PromoteTo(kTo, x));
      } else if constexpr (sizeof(To) < sizeof(From)) {
        store(hn::DemoteTo(kTo, x));
      } else {
        store(hn::ConvertTo(kTo, x));
      }
    }
  }
  const void* rest = from;
  if (count > 0) kRest(to, &rest, count);
}

template <typename To, typename... From>
void SetConvert(Loops& loops, std::string_view streamed) {
  (loops.map.Set(CastTo(kDtypeOf<To>), kDtypeOf<From>,
                 Convert<To, From, Map<kCast<To>, From>>),
   ...);
  (loops.map.Set(streamed, kDtypeOf<From>,
                 Convert<To, From, Map<kCast<To>, From>, true>),
   ...);
}

// Highway's code clamps, and the compiler's packs into bytes, since each is the
// faster at that step.
void CastToBytes(void* out, const void* const* in, int64_t count) {
  constexpr hn::ScalableTag<float> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  constexpr int64_t kStep = 4 * kLanes;
  const auto* from = static_cast<const float*>(in[0]);
  auto* to = static_cast<uint8_t*>(out);
  for (; count >= kStep; count -= kStep, from += kStep, to += kStep) {
    PrefetchNext<kStep * sizeof(float)>(from);
    std::array<float, kStep> clamped;
#pragma GCC unroll 4
    for (int64_t i = 0; i < kStep; i += kLanes) {
      const auto x = hn::LoadU(kTag, from + i);
      const auto low = hn::Min(x, hn::Set(kTag, 255.0F));
      hn::StoreU(hn::IfThenElseZero(x > hn::Zero(kTag), low), kTag,
                 clamped.data() + i);
    }
#pragma omp simd
    for (int64_t i = 0; i < kStep; ++i) {
      to[i] = static_cast<uint8_t>(static_cast<int32_t>(clamped[i]));
    }
  }
  for (int64_t i = 0; i < count; ++i) to[i] = kCast<uint8_t>(from[i]);
}

// Only from AVX2 on does Highway convert in hardware. Its emulation truncates,
// and knows no infinity.
#if HWY_TARGET & (HWY_AVX2 | HWY_AVX3 | HWY_AVX3_DL)
constexpr MapLoop kWidenFloat16 =
    Convert<float, hwy::float16_t, Map<Float16::Widen, uint16_t>>;
constexpr MapLoop kNarrowFloat16 =
    Convert<hwy::float16_t, float, Map<Float16::Narrow, float>>;
constexpr MapLoop kStreamFloat16 =
    Convert<hwy::float16_t, float, Map<Float16::Narrow, float>, true>;
#else
constexpr MapLoop kWidenFloat16 = Map<Float16::Widen, uint16_t>;
constexpr MapLoop kNarrowFloat16 = Map<Float16::Narrow, float>;
constexpr MapLoop kStreamFloat16 = nullptr;
#endif

template <typename To, typename... From>
void SetCast(Loops& loops) {
  SetMap<kCast<To>>(loops, CastTo(kDtypeOf<To>), Types<From...>());
}

template <typename T>
void SetForFloat(Loops& loops) {
  loops.map.Set(CastTo(kDtypeOf<int64_t>), kDtypeOf<T>,
                CastThroughInt32<int64_t, T>);
  loops.map.Set(CastTo(kDtypeOf<T>), kDtypeOf<int64_t>,
                CastThroughInt32<T, int64_t>);
}

// By arithmetic, since a test keeps the compiler from vectorising some casts.
template <typename To>
constexpr auto kFromBool = [](uint8_t byte) -> To { return (byte + 255) >> 8; };

template <typename... To>
void SetCastsOfBools(Loops& loops, Types<To...>) {
  (loops.map.Set(CastTo(kDtypeOf<To>), kDtypeOf<bool>,
                 Map<kFromBool<To>, uint8_t>),
   ...);
}

}  // namespace

void InstallCasts(Loops& loops) {
  SetCast<float, uint8_t, int8_t, int16_t, uint16_t>(loops);
  SetCast<double, uint8_t, int16_t>(loops);
  SetCast<uint16_t, uint32_t>(loops);
  SetCast<uint8_t, uint32_t, int32_t, int64_t, double>(loops);
  SetCast<int8_t, int32_t, float>(loops);
  SetCast<int16_t, int32_t, float>(loops);
  SetCast<int32_t, uint8_t, int16_t, int32_t, int64_t>(loops);
  SetCast<int64_t, uint8_t, int8_t, int16_t, int32_t, int64_t>(loops);
  SetCast<uint64_t, uint8_t, uint16_t, uint32_t>(loops);
  SetCastsOfBools(loops, kNumbers);
  SetSignless<kCast<bool>>(loops, CastTo(kDtypeOf<bool>), kUnsigned);
  SetCast<bool, float, double>(loops);
  SetForFloat<float>(loops);
  SetForFloat<double>(loops);
  SetConvert<float, int32_t, double>(loops, "streamed float32");
  SetConvert<double, int32_t, float>(loops, "streamed float64");
  SetConvert<int32_t, float, double>(loops, "streamed int32");
  loops.map.Set(CastTo(kDtypeOf<uint8_t>), kFloat32, CastToBytes);
  static constexpr auto kToOdd = [](auto x) { return RoundToOdd(x); };
  SetMap<kToOdd>(loops, "round to odd",
                 Types<int32_t, uint32_t, int64_t, uint64_t, double>());
  loops.map.Set("streamed float16", kFloat32, kStreamFloat16);
  loops.map.Set(CastTo(kFloat32), kFloat16, kWidenFloat16);
  loops.map.Set(CastTo(kFloat16), kFloat32, kNarrowFloat16);
  loops.map.Set(CastTo(kFloat32), kBfloat16, Map<Bfloat16::Widen, uint16_t>);
  loops.map.Set(CastTo(kBfloat16), kFloat32, Map<Bfloat16::Narrow, float>);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
