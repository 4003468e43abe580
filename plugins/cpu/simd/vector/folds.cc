// The vector loops of reductions and searches. Highway compiles this file once
// for each instruction set, by including it again.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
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

// Folds floats with kAdd, kMaximum or kMinimum. Highway's Max and Min may drop
// a NaN. A sum keeps it and costs less than a test, so one is taken on the
// side.
template <auto& F, typename T>
class FloatFold {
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
      if (kSums || HWY_LIKELY(hn::AllFalse(kTag, hn::IsNaN(sum)))) {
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
  HWY_INLINE static T OfLanes(V x) {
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
    if (!kSums && HWY_UNLIKELY(!hn::AllFalse(kTag, hn::IsNaN(probe)))) {
      for (int row = 0; row < kRows; ++row) {
        KeepNan(results[row], in + row * stride, count);
      }
    }
    return results;
  }

  HWY_NOINLINE static void KeepNan(T& result, const T* in, int64_t count) {
    int found = 0;
    for (int64_t i = 0; i < count; ++i) found |= std::isnan(in[i]);
    if (found != 0) result = std::numeric_limits<T>::quiet_NaN();
  }
};

// Multiplies neighbours, and then the neighbours among their products. To give
// each lane every 16th element would be faster, but the lanes of a row such as
// x, 1 / x, x, ... would then overflow.
template <typename T>
void MultiplyFloats(void* out, const void* input, int64_t count) {
  constexpr int64_t kBlock = 1024;
  const auto* in = static_cast<const T*>(input);
  if (count > kBlock) {
    const int64_t half = (count / kBlock + 1) / 2 * kBlock;
    std::array<T, 2> both;
    MultiplyFloats<T>(both.data(), in, half);
    MultiplyFloats<T>(&both[1], in + half, count - half);
    *static_cast<T*>(out) = both[0] * both[1];
    return;
  }
  std::array<T, kBlock + 16> levels;  // Each is half of the last, rounded up.
  for (T* next = levels.data(); count > 1; next += count) {
#pragma omp simd
    for (int64_t i = 0; i < count / 2; ++i) next[i] = in[2 * i] * in[2 * i + 1];
    if (count % 2 != 0) next[count / 2] = in[count - 1];
    in = next;
    count = (count + 1) / 2;
  }
  *static_cast<T*>(out) = in[0];
}

// Integers may be combined in any order, so the compiler vectorises this.
template <auto& F, typename T>
void FoldIntegers(void* out, const void* in, int64_t count) {
  using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
  const auto* values = static_cast<const Stored*>(in);
  Stored total = values[0];
  for (int64_t i = 1; i < count; ++i) total = F(total, values[i]);
  *static_cast<T*>(out) = total;
}

template <auto& F, typename T>
constexpr FoldLoop FoldOf() {
  if constexpr (std::is_floating_point_v<T>) {
    return FloatFold<F, T>::Row;
  } else {
    return FoldIntegers<F, T>;
  }
}

// The first NaN beats all.
template <bool kLargest, typename T>
HWY_INLINE bool Beats(T x, T best) {
  return !(kLargest ? x <= best : x >= best) & !IsNan(best);
}

template <bool kLargest, typename T>
int64_t Search(void* best, const void* input, int64_t count) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  const auto* in = static_cast<const T*>(input);
  T extreme;
  (kLargest ? FoldOf<kMaximum, T>() : FoldOf<kMinimum, T>())(&extreme, in,
                                                             count);
  if (!Beats<kLargest>(extreme, *static_cast<T*>(best))) return -1;
  *static_cast<T*>(best) = extreme;
  if (IsNan(extreme)) return std::find_if(in, in + count, IsNan<T>) - in;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto equal = hn::LoadU(kTag, in + i) == hn::Set(kTag, extreme);
    if (const auto lane = hn::FindFirstTrue(kTag, equal); lane >= 0)
      return i + lane;
  }
  // Memory that is shared could have changed since.
  return std::find(in + std::min(i, count - 1), in + count - 1, extreme) - in;
}

template <bool kLargest, typename T>
void Track(void* extremes, int32_t* where, const void* input, int32_t row,
           int64_t count) {
  auto* best = static_cast<T*>(extremes);
  const auto* in = static_cast<const T*>(input);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const T x = in[i];
    const T old = best[i];
    const int32_t old_row = where[i];
    const bool beats = Beats<kLargest>(x, old);
    best[i] = beats ? x : old;
    where[i] = old_row ^ ((old_row ^ row) & -static_cast<int32_t>(beats));
  }
}

template <auto& F, typename... T>
void SetFolds(Loops& loops, std::string_view name, Types<T...>) {
  (loops.fold.Set(name, kDtypeOf<T>, FoldOf<F, T>()), ...);
}

template <auto& F, typename... T>
void SetFloatFolds(Loops& loops, std::string_view name, Types<T...> types) {
  SetFolds<F>(loops, name, types);
  (loops.fold_rows.Set(name, kDtypeOf<T>, FloatFold<F, T>::Rows), ...);
  (loops.merge.Set(name, kDtypeOf<T>, FloatFold<F, T>::Merge), ...);
}

template <bool kLargest, typename... T>
void SetSearches(Loops& loops, std::string_view name, Types<T...>) {
  (loops.search.Set(name, kDtypeOf<T>, Search<kLargest, T>), ...);
  (loops.track.Set(name, kDtypeOf<T>, Track<kLargest, T>), ...);
}

}  // namespace

void InstallFolds(Loops& loops) {
  SetFloatFolds<kAdd>(loops, "add", kFloats);
  SetFloatFolds<kMaximum>(loops, "maximum", kFloats);
  SetFloatFolds<kMinimum>(loops, "minimum", kFloats);
  loops.fold.Set("multiply", kDtypeOf<float>, MultiplyFloats<float>);
  loops.fold.Set("multiply", kDtypeOf<double>, MultiplyFloats<double>);
  SetFolds<kAdd>(loops, "add", Types<int32_t, int64_t, uint64_t>());
  SetFolds<kMaximum>(loops, "maximum", kBools + kIntegers);
  SetFolds<kMinimum>(loops, "minimum", kBools + kIntegers);
  constexpr auto kSearched = kFloats + Types<int32_t, int64_t>();
  SetSearches<true>(loops, "argmax", kSearched);
  SetSearches<false>(loops, "argmin", kSearched);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
