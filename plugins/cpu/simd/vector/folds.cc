// The vector loops of reductions and searches. Highway compiles this file once
// for each instruction set, by including it again.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string_view>
#include <type_traits>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/prefetch.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/folds.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Folds numbers of 32 or 64 bits with kAdd, kMaximum or kMinimum. Highway's Max
// and Min may drop a NaN. So a sum is also taken, which keeps any NaN and costs
// less than testing each vector.
template <auto& F, typename T>
class VectorFold {
 public:
  // One core reads memory much faster in several streams than in one, so the
  // quarters of a long row are folded together.
  static void Row(void* out, const void* input, int64_t count) {
    const auto* in = static_cast<const T*>(input);
    T& result = *static_cast<T*>(out);
    if (count < kStreams * kBlock) {
      result = Fold<1>(in, 0, count)[0];
      return;
    }
    const int64_t part = count / kStreams / kLanes * kLanes;
    const auto [a, b, c, d] = Fold<kStreams>(in, part, part);
    result = F(F(a, b), F(c, d));
    if (const int64_t rest = count - kStreams * part; rest > 0) {
      result = F(result, Fold<1>(in + count - rest, 0, rest)[0]);
    }
  }

  static void Rows(void* result, const std::byte* input, int64_t stride,
                   int64_t rows, int64_t count) {
    auto* out = static_cast<T*>(result);
    const auto* in = reinterpret_cast<const T*>(input);
    stride /= static_cast<int64_t>(sizeof(T));
    const int64_t apart = rows / kStreams;
    for (int64_t row = 0; row < apart; ++row) {
      const auto totals =
          Fold<kStreams>(in + row * stride, apart * stride, count);
      for (int i = 0; i < kStreams; ++i) out[row + i * apart] = totals[i];
    }
    for (int64_t row = kStreams * apart; row < rows; ++row) {
      out[row] = Fold<1>(in + row * stride, 0, count)[0];
    }
  }

  static void Merge(void* result, const void* const* inputs, int64_t count) {
    auto* out = static_cast<T*>(result);
    std::array<const T*, kMergeInputs> in;
    for (int k = 0; k < kMergeInputs; ++k)
      in[k] = static_cast<const T*>(inputs[k]);
    const auto one_by_one = [&](int64_t i, int64_t end) HWY_ATTR {
      for (; i < end; ++i) out[i] = Tree(F, [&](int k) { return in[k][i]; });
    };
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      const auto load = [&](int k)
                            HWY_ATTR { return hn::LoadU(kTag, in[k] + i); };
      const V sum = Tree([](V a, V b) HWY_ATTR { return a + b; }, load);
      if (HWY_LIKELY(!MayDropNan(sum))) {
        hn::StoreU(Tree([](V a, V b) HWY_ATTR { return Combine(a, b); }, load),
                   kTag, out + i);
      } else {
        one_by_one(i, i + kLanes);
      }
    }
    one_by_one(i, count);
  }

 private:
  using V = hn::Vec<hn::ScalableTag<T>>;
  static constexpr hn::ScalableTag<T> kTag{};
  static constexpr int64_t kLanes = hn::MaxLanes(kTag);
  static constexpr int64_t kStep = 4 * kLanes;
  // Longer runs are halved.
  static constexpr int64_t kBlock = 32 * kStep;
  static constexpr int kStreams = 4;
  static constexpr bool kSums = std::is_same_v<decltype(F), decltype((kAdd))>;
  static constexpr bool kLargest =
      std::is_same_v<decltype(F), decltype((kMaximum))>;

  HWY_INLINE static V Combine(V a, V b) {
    return kSums ? a + b : kLargest ? hn::Max(a, b) : hn::Min(a, b);
  }
  HWY_INLINE static bool MayDropNan([[maybe_unused]] V sum) {
    if constexpr (kSums || std::is_integral_v<T>) {
      return false;
    } else {
      return !hn::AllFalse(kTag, hn::IsNaN(sum));
    }
  }
  HWY_INLINE static T OfLanes(V x) {
    // On AVX-512, SumOfLanes ends in a signed addition that must not overflow.
    if constexpr (kSums && std::is_integral_v<T>) {
      std::array<T, kLanes> lanes;
      hn::StoreU(x, kTag, lanes.data());
      return std::accumulate(lanes.begin(), lanes.end(), T{0}, F);
    }
    return hn::GetLane(kSums      ? hn::SumOfLanes(kTag, x)
                       : kLargest ? hn::MaxOfLanes(kTag, x)
                                  : hn::MinOfLanes(kTag, x));
  }

  // The first input comes last, since it holds the total so far.
  template <typename Function, typename Input>
  HWY_INLINE static auto Tree(const Function& f, const Input& x) {
    static_assert(kMergeInputs == 8);
    return f(x(0), f(f(f(x(1), x(2)), f(x(3), x(4))), f(f(x(5), x(6)), x(7))));
  }

  HWY_NOINLINE static T OneByOne(const T* in, int64_t count) {
    T total = in[0];
    for (int64_t i = 1; i < count; ++i) total = F(total, in[i]);
    return total;
  }

  // A row's result does not depend on kRows.
  template <int kRows>
  static std::array<T, kRows> Fold(const T* in, int64_t stride, int64_t count) {
    std::array<T, kRows> results;
    if (count < kLanes) {
      for (int i = 0; i < kRows; ++i)
        results[i] = OneByOne(in + i * stride, count);
    } else if (count <= kBlock) {
      results = FoldBlock<kRows>(in, stride, count);
    } else {
      const int64_t half = count / 2 / kStep * kStep;
      results = Fold<kRows>(in, stride, half);
      const auto rest = Fold<kRows>(in + half, stride, count - half);
      for (int i = 0; i < kRows; ++i) results[i] = F(results[i], rest[i]);
    }
    return results;
  }

  template <int kRows>
  HWY_INLINE static std::array<T, kRows> FoldBlock(const T* in, int64_t stride,
                                                   int64_t count) {
    V probe = hn::Zero(kTag);
    std::array<V, kRows> totals;
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      totals[row] =
          kSums ? hn::Set(kTag, -T{0}) : hn::LoadU(kTag, in + row * stride);
    }
    int64_t i = 0;
    for (; i + kStep <= count; i += kStep) {
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        const T* from = in + row * stride + i;
        const V a = hn::LoadU(kTag, from);
        const V b = hn::LoadU(kTag, from + kLanes);
        const V c = hn::LoadU(kTag, from + 2 * kLanes);
        const V d = hn::LoadU(kTag, from + 3 * kLanes);
        totals[row] =
            Combine(totals[row], Combine(Combine(a, b), Combine(c, d)));
        probe += (a + b) + (c + d);
      }
    }
    // The last vector may overlap the others. To load it first would stall the
    // loop, as the processor has not fetched it yet.
    for (; i < count; i += kLanes) {
      const int64_t at = std::min(i, count - kLanes);
      const auto overlap = hn::FirstN(kTag, i - at);
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        V x = hn::LoadU(kTag, in + row * stride + at);
        if (kSums) x = hn::IfThenElse(overlap, hn::Set(kTag, -T{0}), x);
        totals[row] = Combine(totals[row], x);
        probe += x;
      }
    }
    std::array<T, kRows> results;
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) results[row] = OfLanes(totals[row]);
    if (HWY_UNLIKELY(MayDropNan(probe))) {
      for (int row = 0; row < kRows; ++row) {
        KeepNan(results[row], in + row * stride, count);
      }
    }
    return results;
  }

  HWY_NOINLINE static void KeepNan(T& result, const T* in, int64_t count) {
    int found = 0;
    for (int64_t i = 0; i < count; ++i) found |= IsNan(in[i]);
    if (found != 0) result = std::numeric_limits<T>::quiet_NaN();
  }
};

// Multiplies neighbours, and then the neighbours among their products. To give
// each lane every 16th element would be faster, but the lanes of a row such as
// x, 1 / x, x, ... would then overflow.
template <typename T>
class FloatProduct {
 public:
  static void Row(void* out, const void* input, int64_t count) {
    const auto* in = static_cast<const T*>(input);
    const int64_t span = std::bit_ceil<uint64_t>(std::max(count, kLanes));
    V x = Parts(in, count, span);
#pragma GCC unroll 4
    for (int64_t left = kLanes; left > 1; left /= 2) x = Pairs(x, x);
    *static_cast<T*>(out) = hn::GetLane(x);
  }

 private:
  using V = hn::Vec<hn::ScalableTag<T>>;
  static constexpr hn::ScalableTag<T> kTag{};
  static constexpr int64_t kLanes = hn::MaxLanes(kTag);

  // A row is read as a single stream, which must be fetched from further ahead.
  static constexpr int64_t kPage = 4096;

  HWY_INLINE static V Pairs(V first, V second) {
    return hn::ConcatEven(kTag, second, first) *
           hn::ConcatOdd(kTag, second, first);
  }

  // Lane i is the product of part i of kSpan elements.
  template <int64_t kSpan>
  HWY_INLINE static V Parts(const T* in) {
    if constexpr (kSpan == kLanes) {
      PrefetchNext<sizeof(V), kPage>(in);
      return hn::LoadU(kTag, in);
    } else {
      return Pairs(Parts<kSpan / 2>(in), Parts<kSpan / 2>(in + kSpan / 2));
    }
  }

  // The same for `count` elements, padded with ones to `span`, a power of two.
  static V Parts(const T* in, int64_t count, int64_t span) {
    if (count == span) {
      if (span == 16 * kLanes) return Parts<16 * kLanes>(in);
      if (span == 4 * kLanes) return Parts<4 * kLanes>(in);
      if (span == kLanes) return Parts<kLanes>(in);
    }
    if (span == kLanes) return Padded(in, count);
    const int64_t half = span / 2;
    const V first = Parts(in, std::min(count, half), half);
    return Pairs(first, count > half ? Parts(in + half, count - half, half)
                                     : hn::Set(kTag, 1));
  }

  HWY_INLINE static V Padded(const T* in, int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
    std::array<T, kLanes> lanes;
    for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? in[i] : 1;
    return hn::LoadU(kTag, lanes.data());
#else
    const auto used = hn::FirstN(kTag, count);
    return hn::IfThenElse(used, hn::MaskedLoad(used, kTag, in),
                          hn::Set(kTag, 1));
#endif
  }
};

// Integers may be combined in any order, so the compiler vectorises this. F is
// kMultiply, or else kMaximum or kMinimum, which may see an element twice.
template <auto& F, typename T>
void FoldIntegers(void* out, const void* in, int64_t count) {
  using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
  constexpr bool kMultiplies =
      std::is_same_v<decltype(F), decltype((kMultiply))>;
  const auto* values = static_cast<const Stored*>(in);
  Stored total = kMultiplies ? 1 : values[0];
  for (int64_t i = 0; i < count; ++i) total = F(total, values[i]);
  *static_cast<T*>(out) = total;
}

template <FoldLoop kFold, typename T>
void FoldEachRow(void* out, const std::byte* in, int64_t stride, int64_t rows,
                 int64_t count) {
  for (int64_t row = 0; row < rows; ++row) {
    kFold(static_cast<T*>(out) + row, in + row * stride, count);
  }
}

// The first NaN beats all.
template <bool kLargest, typename T>
HWY_INLINE bool Beats(T x, T best) {
  return !(kLargest ? x <= best : x >= best) & !IsNan(best);
}

// kFold finds the extreme.
template <bool kLargest, typename T, FoldLoop kFold>
int64_t Search(void* best, const void* input, int64_t count) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  const auto* in = static_cast<const T*>(input);
  T extreme;
  kFold(&extreme, in, count);
  if (!Beats<kLargest>(extreme, *static_cast<T*>(best))) return -1;
  *static_cast<T*>(best) = extreme;
  if (IsNan(extreme)) return std::find_if(in, in + count, IsNan<T>) - in;
  const auto equal = [&](int64_t i) HWY_ATTR {
    return hn::LoadU(kTag, in + i) == hn::Set(kTag, extreme);
  };
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const auto any =
        hn::Or(hn::Or(equal(i), equal(i + kLanes)),
               hn::Or(equal(i + 2 * kLanes), equal(i + 3 * kLanes)));
    if (!hn::AllFalse(kTag, any)) break;
  }
  for (; i + kLanes <= count; i += kLanes) {
    if (const auto lane = hn::FindFirstTrue(kTag, equal(i)); lane >= 0)
      return i + lane;
  }
  // Another library may have changed the memory since the fold, so the extreme
  // may be gone. The position stays in range even then.
  return std::find(in + std::min(i, count - 1), in + count - 1, extreme) - in;
}

// Any byte but zero is a true bool, so they cannot be compared as bytes.
template <bool kLargest>
int64_t SearchBools(void* best, const void* input, int64_t count) {
  if (Element<bool>(best, 0) == kLargest) return -1;
  constexpr hn::ScalableTag<uint8_t> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  const auto* in = static_cast<const uint8_t*>(input);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto zeros = hn::LoadU(kTag, in + i) == hn::Zero(kTag);
    const auto lane =
        hn::FindFirstTrue(kTag, kLargest ? hn::Not(zeros) : zeros);
    if (lane < 0) continue;
    i += lane;
    break;
  }
  while (i < count && Element<bool>(in, i) != kLargest) ++i;
  if (i == count) return -1;
  *static_cast<bool*>(best) = kLargest;
  return i;
}

// With kOfBools, T is the byte that holds a bool.
template <bool kLargest, typename T, bool kOfBools = false>
void Track(void* extremes, int32_t* where, const void* input, int32_t row,
           int64_t count) {
  auto* best = static_cast<T*>(extremes);
  const auto* in = static_cast<const T*>(input);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const T x = in[i];
    const T old = best[i];
    const int32_t old_row = where[i];
    bool beats = Beats<kLargest>(x, old);
    if constexpr (kOfBools) beats = Beats<kLargest>(kTruth(x), kTruth(old));
    best[i] = beats ? x : old;
    where[i] = old_row ^ ((old_row ^ row) & -static_cast<int32_t>(beats));
  }
}

template <FoldLoop kFold, typename T>
void SetFold(Loops& loops, std::string_view name) {
  loops.fold.Set(name, kDtypeOf<T>, kFold);
  loops.fold_rows.Set(name, kDtypeOf<T>, FoldEachRow<kFold, T>);
}

template <auto& F, typename... T>
void SetIntegerFolds(Loops& loops, std::string_view name, Types<T...>) {
  (SetFold<FoldIntegers<F, T>, T>(loops, name), ...);
}

template <auto& F, typename... T>
void SetVectorFolds(Loops& loops, std::string_view name, Types<T...>) {
  (loops.fold.Set(name, kDtypeOf<T>, VectorFold<F, T>::Row), ...);
  (loops.fold_rows.Set(name, kDtypeOf<T>, VectorFold<F, T>::Rows), ...);
  (loops.merge.Set(name, kDtypeOf<T>, VectorFold<F, T>::Merge), ...);
}

// The folds of an extreme, and the searches for it.
template <auto& F, bool kLargest, typename... Common, typename... Other>
void SetExtremes(Loops& loops, Types<Common...> common,
                 Types<Other...> others) {
  const std::string_view fold = kLargest ? "maximum" : "minimum";
  SetVectorFolds<F>(loops, fold, common);
  SetIntegerFolds<F>(loops, fold, others + kBools);
  const auto set = [&](DLDataType dtype, SearchLoop search, TrackLoop track) {
    loops.search.Set(kLargest ? "argmax" : "argmin", dtype, search);
    loops.track.Set(kLargest ? "argmax" : "argmin", dtype, track);
  };
  (set(kDtypeOf<Common>, Search<kLargest, Common, VectorFold<F, Common>::Row>,
       Track<kLargest, Common>),
   ...);
  (set(kDtypeOf<Other>, Search<kLargest, Other, FoldIntegers<F, Other>>,
       Track<kLargest, Other>),
   ...);
  set(kDtypeOf<bool>, SearchBools<kLargest>, Track<kLargest, uint8_t, true>);
}

}  // namespace

void InstallFolds(Loops& loops) {
  constexpr auto kCommon = kFloats + Types<int32_t, int64_t>();
  constexpr auto kOthers = Types<int8_t, int16_t>() + kUnsigned;
  SetVectorFolds<kAdd>(loops, "add", kCommon + Types<uint64_t>());
  SetExtremes<kMaximum, true>(loops, kCommon, kOthers);
  SetExtremes<kMinimum, false>(loops, kCommon, kOthers);
  SetIntegerFolds<kMultiply>(loops, "multiply", Types<int64_t, uint64_t>());
  SetFold<FloatProduct<float>::Row, float>(loops, "multiply");
  SetFold<FloatProduct<double>::Row, double>(loops, "multiply");
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
