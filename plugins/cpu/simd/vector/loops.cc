// The vector loops of arithmetic, casts and copies, and the choice among the
// instruction sets. Highway compiles this file once for each of them, by
// including it again.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <vector>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/minifloat.h"
#include "plugins/cpu/simd/vector/prefetch.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/copy-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

// Shorter runs are likely to be in the first-level cache.
constexpr int64_t kBeyondCache = 4096;

// The compiler vectorises simple functions as well as we could.
template <auto& F, typename T>
void Map(void* out, const void* const* in, int64_t count) {
  const void* first = in[0];
  const void* second = in[kLastInput<F, T>];
  auto* result = static_cast<decltype(Apply<F, T>(first, second, 0))*>(out);
  // Unrolling doubles the time to compile, so only the busiest dtypes get it.
  constexpr int64_t kBlock = sizeof *result == 1 ? 64 : 32;
  constexpr bool kUnrolled =
      std::is_same_v<T, float> ||
      (std::is_same_v<T, int32_t> && sizeof *result == 1);
  const int64_t whole = kUnrolled ? count & -kBlock : 0;
  // A test of one input reads faster than prefetches can be issued.
  constexpr bool kPrefetched = sizeof *result > 1 || kLastInput<F, T> > 0;
  for (int64_t block = 0; block < whole; block += kBlock) {
    if (kPrefetched && count >= kBeyondCache) {
      PrefetchNext<kBlock * sizeof(T)>(static_cast<const T*>(first) + block);
      if (kLastInput<F, T> > 0) {
        PrefetchNext<kBlock * sizeof(T)>(static_cast<const T*>(second) + block);
      }
      PrefetchNext<kBlock * sizeof *result>(result + block);
    }
#pragma omp simd
    for (int64_t i = 0; i < kBlock; ++i) {
      result[block + i] = Apply<F, T>(first, second, block + i);
    }
  }
#pragma omp simd
  for (int64_t i = whole; i < count; ++i) {
    result[i] = Apply<F, T>(first, second, i);
  }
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

// The quotient of two int32 is never so near a whole number that float64 rounds
// it to one.
constexpr auto kFloorDivideInt32 = [](int32_t a, int32_t b) -> int32_t {
  const bool usual = Wrapping(b) + 1 > 1;  // Neither 0 nor -1.
  const int32_t divisor = usual ? b : 1;
  const auto quotient =
      static_cast<int32_t>(std::floor(static_cast<double>(a) / divisor));
  return kMultiply(quotient, usual ? 1 : b);
};
constexpr auto kRemainderInt32 = [](int32_t a, int32_t b) -> int32_t {
  const int32_t rest = kSubtract(a, kMultiply(kFloorDivideInt32(a, b), b));
  return b == 0 ? 0 : rest;
};

// Squares and multiplies a block at a time, for as many bits as its largest
// exponent has.
template <typename T>
void IntegerPower(void* out, const void* const* in, int64_t count) {
  constexpr int64_t kBlock = 256;
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t length = std::min(kBlock, count - done);
    const T* exponents = static_cast<const T*>(in[1]) + done;
    std::array<T, kBlock> bases;
    std::array<T, kBlock> powers;
    T bits = 0;
    for (int64_t i = 0; i < length; ++i) {
      bits |= exponents[i];
      bases[i] = static_cast<const T*>(in[0])[done + i];
      powers[i] = 1;
    }
    CheckExponent(bits);
    for (int bit = 0; bits >> bit != 0; ++bit) {
      for (int64_t i = 0; i < length; ++i) {
        const T base = bases[i];
        powers[i] =
            kMultiply(powers[i], (exponents[i] >> bit & 1) != 0 ? base : T{1});
        bases[i] = kSquare(base);
      }
    }
    std::copy_n(powers.begin(), length, static_cast<T*>(out) + done);
  }
}

// Only AVX-512 and NEON convert between floats and 64-bit integers, but most
// values fit 32 bits.
template <typename To, typename From>
void CastThroughInt32(void* result, const void* const* inputs, int64_t count) {
  constexpr int64_t kBlock = 256;
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t length = std::min(kBlock, count - done);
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

// A cast from a float to the complex numbers with parts of that type.
template <typename T>
void CastToComplex(void* out, const void* const* in, int64_t count) {
  const auto* from = static_cast<const T*>(in[0]);
  auto* parts = static_cast<T*>(out);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    parts[2 * i] = from[i];
    parts[2 * i + 1] = 0;
  }
}

// Highway clamps better than the compiler does, which packs better.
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

template <auto& F, typename... T>
void SetMap(Loops& loops, std::string_view name, Types<T...>) {
  (loops.map.Set(name, kDtypeOf<T>, Map<F, T>), ...);
}

// For a function that treats the bits of all integers alike.
template <auto& F, typename... T>
void SetSignless(Loops& loops, std::string_view name, Types<T...> types) {
  SetMap<F>(loops, name, types);
  (loops.map.Set(name, kDtypeOf<std::make_signed_t<T>>, Map<F, T>), ...);
}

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

// Fills `out` with the first element of its input, which may be misaligned.
template <typename T>
void Spread(void* out, const void* const* in, int64_t count) {
  T element;
  std::memcpy(&element, in[0], sizeof element);
  auto* result = static_cast<T*>(out);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) result[i] = element;
}

template <typename T>
void SetForSize(Loops& loops) {
  loops.map.Set("spread", kDtypeOf<T>, Spread<T>);
  loops.map.Set("where", kDtypeOf<T>, Select<T>);
  loops.transpose[std::countr_zero(sizeof(T))] = Transposition<T>::Run;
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
  SetSignless<kShiftLeft>(loops, "bitwise_left_shift", kUnsigned);
  SetMap<kShiftRight>(loops, "bitwise_right_shift", kIntegers);
  SetMap<kAnd>(loops, "bitwise_and", kBools);
  SetMap<kOr>(loops, "bitwise_or", kBools);
  SetMap<kXor>(loops, "bitwise_xor", kBools);
  SetMap<kInvert>(loops, "bitwise_invert", kBools);
  SetMap<kAnd>(loops, "logical_and", kBools);
  SetMap<kOr>(loops, "logical_or", kBools);
  SetMap<kXor>(loops, "logical_xor", kBools);
  SetMap<kInvert>(loops, "logical_not", kBools);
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
  // The dtypes of images, sound, indices and activations.
  constexpr auto kSigned = Types<int8_t, int16_t, int32_t, int64_t>() + kFloats;
  constexpr auto kCommon = kSigned + Types<uint8_t>();
  SetMap<kAbs>(loops, "abs", kSigned);
  SetMap<kNegative>(loops, "negative", kSigned);
  SetMap<kMaximum>(loops, "maximum", kBools + kCommon);
  SetMap<kMinimum>(loops, "minimum", kBools + kCommon);
  SetClips(loops, kCommon);
  SetCounts(loops, Types<uint32_t, uint64_t, double>());
  SetMap<kLess>(loops, "less", kCommon);
  SetMap<kLessEqual>(loops, "less_equal", kCommon);
  SetMap<kSign>(loops, "sign", kSigned);
  SetMap<kIsNan>(loops, "isnan", kCommon);
  SetMap<kIsInf>(loops, "isinf", kCommon);
  SetMap<kIsFinite>(loops, "isfinite", kCommon);
  SetMap<kFloorDivideInt32>(loops, "floor_divide", Types<int32_t>());
  SetMap<kRemainderInt32>(loops, "remainder", Types<int32_t>());
  loops.map.Set("pow", kDtypeOf<int32_t>, IntegerPower<int32_t>);
  loops.map.Set("pow", kDtypeOf<int64_t>, IntegerPower<int64_t>);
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

void SetCasts(Loops& loops) {
  SetCast<float, bool, uint8_t, int8_t, int16_t, uint16_t>(loops);
  SetCast<double, bool, uint8_t, int16_t>(loops);
  SetCast<uint8_t, int32_t, int64_t, double>(loops);
  SetCast<int8_t, int32_t, float>(loops);
  SetCast<int16_t, int32_t, float>(loops);
  SetCast<int32_t, bool, uint8_t, int16_t, int32_t, int64_t>(loops);
  SetCast<int64_t, bool, uint8_t, int8_t, int16_t, int32_t, int64_t>(loops);
  SetCast<uint64_t, uint8_t, uint16_t, uint32_t>(loops);
  SetCast<bool, uint8_t, int32_t, int64_t, float, double>(loops);
  SetConvert<float, int32_t, double>(loops, "streamed float32");
  SetConvert<double, int32_t, float>(loops, "streamed float64");
  SetConvert<int32_t, float, double>(loops, "streamed int32");
  loops.map.Set(CastTo(kDtypeOf<uint8_t>), kFloat32, CastToBytes);
  loops.map.Set(CastTo(kComplex64), kFloat32, CastToComplex<float>);
  loops.map.Set(CastTo(kComplex128), kDtypeOf<double>, CastToComplex<double>);
  static constexpr auto kToOdd = [](auto x) { return RoundToOdd(x); };
  SetMap<kToOdd>(loops, "round to odd", Types<int32_t, double>());
  loops.map.Set("streamed float16", kFloat32, kStreamFloat16);
  loops.map.Set(CastTo(kFloat32), kFloat16, kWidenFloat16);
  loops.map.Set(CastTo(kFloat16), kFloat32, kNarrowFloat16);
  loops.map.Set(CastTo(kFloat32), kBfloat16, Map<Bfloat16::Widen, uint16_t>);
  loops.map.Set(CastTo(kBfloat16), kFloat32, Map<Bfloat16::Narrow, float>);
}

}  // namespace

// In the other files of this folder.
void InstallDots(Loops& loops);
void InstallFolds(Loops& loops);
void InstallFourier(Loops& loops);
void InstallFunctions(Loops& loops);
void InstallIntegers(Loops& loops);
void InstallNorms(Loops& loops);
void InstallProducts(Loops& loops);
void InstallQuantized(Loops& loops);
void InstallRandom(Loops& loops);
void InstallSorting(Loops& loops);
void InstallWindows(Loops& loops);

void Install(Loops& loops) {
  SetArithmetic(loops);
  SetHalves(loops);
  SetCasts(loops);
  SetForFloat<float>(loops);
  SetForFloat<double>(loops);
  SetForSize<uint8_t>(loops);
  SetForSize<uint16_t>(loops);
  SetForSize<uint32_t>(loops);
  SetForSize<uint64_t>(loops);
  loops.stream = StreamBytes;
  InstallDots(loops);
  InstallFolds(loops);
  InstallFourier(loops);
  InstallFunctions(loops);
  InstallIntegers(loops);
  InstallNorms(loops);
  InstallProducts(loops);
  InstallQuantized(loops);
  InstallRandom(loops);
  InstallSorting(loops);
  InstallWindows(loops);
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
  offer(HWY_AVX3_DL, {"avx3_dl", HWY_CHOOSE_AVX3_DL(Install)});
  offer(HWY_AVX3, {"avx3", HWY_CHOOSE_AVX3(Install)});
  offer(HWY_AVX2, {"avx2", HWY_CHOOSE_AVX2(Install)});
  offer(HWY_SSE4, {"sse4", HWY_CHOOSE_SSE4(Install)});
  offer(HWY_NEON, {"neon", HWY_CHOOSE_NEON(Install)});
  return sets;
}

}  // namespace tp::cpu

#endif  // HWY_ONCE
