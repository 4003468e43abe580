// The vector loops of single dot products. Highway compiles this file once for
// each instruction set, by including it again.

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/dots.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
class DotProduct {
 public:
  // A DotLoop.
  static void Run(void* out, const void* a, const void* b, int64_t count) {
    const V sums =
        Sums(static_cast<const T*>(a), static_cast<const T*>(b), count);
    *static_cast<Sum*>(out) = hn::GetLane(hn::SumOfLanes(kTag, sums));
  }

 private:
  using Sum = std::conditional_t<sizeof(T) == 8, double, float>;
  using V = hn::Vec<hn::ScalableTag<Sum>>;
  using Two = std::array<V, 2>;
  static constexpr hn::ScalableTag<Sum> kTag{};
  static constexpr int64_t kLanes = hn::MaxLanes(kTag);
  static constexpr int64_t kStep = 2 * kLanes;
  static_assert(kStep <= kMinDotLength);
  // Longer runs are halved, so that rounding errors grow with the logarithm of
  // the count.
  static constexpr int64_t kBlock = 64 * kStep;
  // A 32-bit lane holds two bfloat16, which are widened without leaving it.
  static constexpr bool kInterleaved = std::is_same_v<T, hwy::bfloat16_t>;

  // Loads kStep elements, with zeros in place of the first `skipped`.
  HWY_INLINE static Two Load(const T* in, int64_t skipped) {
    Two x;
    if constexpr (kInterleaved) {
      constexpr hn::ScalableTag<uint32_t> kBits;
      const auto both =
          hn::BitCast(kBits, hn::LoadU(hn::ScalableTag<uint16_t>(),
                                       reinterpret_cast<const uint16_t*>(in)));
      x = {hn::BitCast(kTag, hn::ShiftLeft<16>(both)),
           hn::BitCast(kTag, both & hn::Set(kBits, 0xffff0000))};
    } else if constexpr (std::is_same_v<T, Sum>) {
      x = {hn::LoadU(kTag, in), hn::LoadU(kTag, in + kLanes)};
    } else {
      constexpr hn::Rebind<T, hn::ScalableTag<Sum>> kHalves;
      x = {hn::PromoteTo(kTag, hn::LoadU(kHalves, in)),
           hn::PromoteTo(kTag, hn::LoadU(kHalves, in + kLanes))};
    }
    if (skipped == 0) return x;
    const int64_t first =
        kInterleaved ? (skipped + 1) / 2 : std::min(skipped, kLanes);
    return {hn::IfThenZeroElse(hn::FirstN(kTag, first), x[0]),
            hn::IfThenZeroElse(hn::FirstN(kTag, skipped - first), x[1])};
  }

  HWY_INLINE static void Add(Two& sums, const T* a, const T* b,
                             int64_t skipped = 0) {
    const Two x = Load(a, skipped);
    const Two y = Load(b, skipped);
    sums = {hn::MulAdd(x[0], y[0], sums[0]), hn::MulAdd(x[1], y[1], sums[1])};
  }

  static V Sums(const T* a, const T* b, int64_t count) {
    if (count > kBlock) {
      const int64_t half = count / 2 / kStep * kStep;
      const V first = Sums(a, b, half);
      return first + Sums(a + half, b + half, count - half);
    }
    Two even = {hn::Zero(kTag), hn::Zero(kTag)};
    Two odd = even;
    int64_t i = 0;
    for (; i + 2 * kStep <= count; i += 2 * kStep) {
      Add(even, a + i, b + i);
      Add(odd, a + i + kStep, b + i + kStep);
    }
    if (i + kStep <= count) Add(even, a + i, b + i);
    // The last step overlaps the one before.
    if (const int64_t rest = count % kStep; rest > 0) {
      Add(odd, a + count - kStep, b + count - kStep, kStep - rest);
    }
    return (even[0] + even[1]) + (odd[0] + odd[1]);
  }
};

}  // namespace

void InstallDots(Loops& loops) {
  loops.dot.Set("matmul", kFloat32, DotProduct<float>::Run);
  loops.dot.Set("matmul", kDtypeOf<double>, DotProduct<double>::Run);
  loops.dot.Set("matmul", kBfloat16, DotProduct<hwy::bfloat16_t>::Run);
  // On SSE4, Highway emulates the conversion and knows no infinity.
  if constexpr (HWY_TARGET != HWY_SSE4) {
    loops.dot.Set("matmul", kFloat16, DotProduct<hwy::float16_t>::Run);
  }
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
