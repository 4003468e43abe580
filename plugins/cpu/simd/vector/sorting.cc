// The vector loops that sort short lines, one in each lane. Highway compiles
// this file once for each instruction set, by including it again.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/sorting.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A bitonic sorting network on the rows of a panel of signed keys. It compares
// whole rows, and so needs no shuffles. Every comparison leaves the greater key
// in the later row, so padding with the greatest key stays where it is.
template <typename Key>
class Network {
 public:
  // Sorts `span` rows, a power of two, of which those from `length` on are
  // padding.
  static void Sort(Key* rows, int64_t length, int64_t span) {
    if (span == kHeld) return SortHeld(rows);
    const int64_t half = span / 2;
    Sort(rows, length, half);
    if (length <= half) return;
    Sort(rows + half * kLanes, length - half, half);
    // The first pass takes as many levels as leave full passes for the rest.
    const int levels = (std::countr_zero<uint64_t>(span) - 1) % kLevels + 1;
    if (levels == 1) return Merge<2, true>(rows, length, span);
    if (levels == 2) return Merge<4, true>(rows, length, span);
    if (levels == 3) return Merge<8, true>(rows, length, span);
    Merge<kHeld, true>(rows, length, span);
  }

 private:
  using V = hn::Vec<hn::ScalableTag<Key>>;
  static constexpr hn::ScalableTag<Key> kTag{};
  static constexpr int64_t kLanes = hn::MaxLanes(kTag);
  // So many rows fit in the registers, for so many levels of the network.
  static constexpr int kLevels = sizeof(V) == 64 ? 4 : 3;
  static constexpr int kHeld = 1 << kLevels;

  // Orders each x[i] and x[i ^ kMask].
  template <int kMask, size_t kCount>
  HWY_INLINE static void Level(std::array<V, kCount>& x) {
#pragma GCC unroll 16
    for (size_t i = 0; i < kCount; ++i) {
      if (i > (i ^ kMask)) continue;
      const V least = hn::Min(x[i], x[i ^ kMask]);
      x[i ^ kMask] = hn::Max(x[i], x[i ^ kMask]);
      x[i] = least;
    }
  }

  // Sorts each kSpan rows. If kMirrored their halves are sorted, and otherwise
  // they are bitonic.
  template <int kSpan, bool kMirrored, size_t kCount>
  HWY_INLINE static void MergeHeld(std::array<V, kCount>& x) {
    Level<kMirrored ? kSpan - 1 : kSpan / 2>(x);
    if constexpr (kSpan > 2) MergeHeld<kSpan / 2, false>(x);
  }

  static void SortHeld(Key* rows) {
    std::array<V, kHeld> x;
#pragma GCC unroll 16
    for (int i = 0; i < kHeld; ++i) x[i] = hn::Load(kTag, rows + i * kLanes);
    MergeHeld<2, true>(x);
    MergeHeld<4, true>(x);
    MergeHeld<8, true>(x);
    if constexpr (kHeld == 16) MergeHeld<16, true>(x);
#pragma GCC unroll 16
    for (int i = 0; i < kHeld; ++i) hn::Store(x[i], kTag, rows + i * kLanes);
  }

  // As MergeHeld, for `span` rows in memory. One pass takes a row from each of
  // kParts parts at a time, and leaves parts that can be finished separately.
  template <int kParts, bool kMirrored>
  HWY_INLINE static void Pass(Key* rows, int64_t part) {
    for (int64_t row = 0; row < part; ++row) {
      const auto at = [&](int i) HWY_ATTR {
        const bool mirrored = kMirrored && i >= kParts / 2;
        return rows + (i * part + (mirrored ? part - 1 - row : row)) * kLanes;
      };
      std::array<V, kParts> x;
#pragma GCC unroll 16
      for (int i = 0; i < kParts; ++i) x[i] = hn::Load(kTag, at(i));
      MergeHeld<kParts, kMirrored>(x);
#pragma GCC unroll 16
      for (int i = 0; i < kParts; ++i) hn::Store(x[i], kTag, at(i));
    }
  }

  template <int kParts, bool kMirrored>
  HWY_NOINLINE static void Merge(Key* rows, int64_t length, int64_t span) {
    const int64_t part = span / kParts;
    Pass<kParts, kMirrored>(rows, part);
    for (int64_t row = 0; row < span && row < length; row += part) {
      if (part == kHeld) {
        Pass<kHeld, false>(rows + row * kLanes, 1);
      } else {
        Merge<kHeld, false>(rows + row * kLanes, length - row, part);
      }
    }
  }
};

// SortLoops::sort. Elements become keys in place, and then elements again.
template <typename T>
bool SortPanel(std::byte* panel, int64_t length, bool descending) {
  using Key = hwy::MakeSigned<T>;
  using Limits = std::numeric_limits<Key>;
  constexpr hn::ScalableTag<Key> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  auto* rows = reinterpret_cast<Key*>(panel);
  const Key flip =
      (descending ? -1 : 0) ^ (std::is_unsigned_v<T> ? Limits::min() : 0);
  const bool converts = std::is_floating_point_v<T> || flip != 0;
  // The bits of negative floats are in reverse order. This is its own inverse.
  const auto ordered = [](Key bits) HWY_ATTR {
    const bool reverses = std::is_floating_point_v<T> && bits < 0;
    return reverses ? bits ^ Limits::max() : bits;
  };
  Key refused = 0;
  for (int64_t i = 0; converts && i < length * kLanes; ++i) {
    if constexpr (std::is_floating_point_v<T>) {
      constexpr auto kLast = std::bit_cast<Key>(static_cast<T>(kInfinity));
      refused |= -Key{(rows[i] & Limits::max()) > kLast};
      refused |= -Key{rows[i] == Limits::min()};
    }
    rows[i] = ordered(rows[i]) ^ flip;
  }
  if (refused != 0) return false;
  const int64_t span = SortLoops::RowsFor(length);
  for (int64_t row = length; row < span; ++row) {
    hn::Store(hn::Set(kTag, Limits::max()), kTag, rows + row * kLanes);
  }
  Network<Key>::Sort(rows, length, span);
  for (int64_t i = 0; converts && i < length * kLanes; ++i) {
    rows[i] = ordered(rows[i] ^ flip);
  }
  return true;
}

template <typename... T>
void SetSorts(Loops& loops, Types<T...>) {
  (loops.sort.Set("sort", kDtypeOf<T>,
                  {hn::MaxLanes(hn::ScalableTag<T>()), SortPanel<T>}),
   ...);
}

}  // namespace

void InstallSorting(Loops& loops) {
  SetSorts(
      loops,
      kFloats +
          Types<int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>());
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
