// Sums of products in vectors, for the loops of all kinds of matmul.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_SUMS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_SUMS_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_SUMS_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_SUMS_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// x y + sum. If the sums are int32, a lane of `x` or `y` is a pair of int16.
template <typename Vector>
HWY_INLINE Vector AddProducts(Vector x, Vector y, Vector sum) {
  if constexpr (std::is_same_v<hn::TFromV<Vector>, int32_t>) {
    constexpr hn::DFromV<Vector> kTag;
    constexpr hn::Repartition<int16_t, decltype(kTag)> kHalves;
    // Other processors than x86 spread the products over two vectors.
    Vector second = hn::Zero(kTag);
    const Vector first = hn::ReorderWidenMulAccumulate(
        kTag, hn::BitCast(kHalves, x), hn::BitCast(kHalves, y),
        HWY_ARCH_X86 ? sum : hn::Zero(kTag), second);
    const Vector both = hn::RearrangeToOddPlusEven(first, second);
    return HWY_ARCH_X86 ? both : sum + both;
  } else if constexpr (std::is_integral_v<hn::TFromV<Vector>>) {
    return x * y + sum;
  } else {
    return hn::MulAdd(x, y, sum);
  }
}

// Adds the halves of a vector until 128 bits are left.
template <typename Tag>
HWY_INLINE auto FoldTo128(Tag tag, hn::Vec<Tag> x) {
  if constexpr (hn::MaxLanes(Tag()) * sizeof(hn::TFromD<Tag>) == 16) {
    return x;
  } else {
    const hn::Half<decltype(tag)> half;
    return FoldTo128(half, hn::LowerHalf(half, x) + hn::UpperHalf(half, x));
  }
}

// The sum of the lanes of each of four vectors, which share the shuffles.
template <typename Vector, typename T = hn::TFromV<Vector>>
HWY_INLINE std::array<T, 4> SumEach(Vector w, Vector x, Vector y, Vector z) {
  const hn::DFromV<Vector> tag;
  const hn::Full128<T> small;
  const auto low = FoldTo128(
      tag, hn::InterleaveLower(tag, w, x) + hn::InterleaveUpper(tag, w, x));
  const auto high = FoldTo128(
      tag, hn::InterleaveLower(tag, y, z) + hn::InterleaveUpper(tag, y, z));
  std::array<T, 4> sums;
  if constexpr (sizeof(T) == 4) {
    hn::StoreU(hn::ConcatLowerLower(small, high, low) +
                   hn::ConcatUpperUpper(small, high, low),
               small, sums.data());
  } else {
    hn::StoreU(low, small, sums.data());
    hn::StoreU(high, small, sums.data() + 2);
  }
  return sums;
}

// Stores the first `count` of four sums, or all of them.
template <typename T>
HWY_INLINE void StoreFirst(const std::array<T, 4>& sums, int64_t count,
                           T* out) {
  if (count >= 4) {
    std::copy_n(sums.begin(), 4, out);
  } else {
    std::copy_n(sums.begin(), count, out);
  }
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
