// The vector loops of products with quantised weights. Highway compiles this
// file once for each instruction set, by including it again.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "plugins/cpu/simd/gemm_loops.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/prefetch.h"
#include "plugins/cpu/simd/unpacking_loops.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/quantized_gemm.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kAllLanes = hn::MaxLanes(hn::ScalableTag<float>());

// A kind of step adds the products of kLength weights of a row to a vector of
// sums. It reads the activations as kArranged floats, which Arrange makes, and
// spans kGroups groups, or a part of one.

// Weights are not scaled one by one. This step adds
// scale * sum(q x) + offset * sum(x) in each lane, and so its activations are
// four vectors and their sum.
//
// Weights are not shifted into place either. A lane takes four, and masks each
// where it lies. Arrange has divided each activation by the place value of its
// weight.
template <int kBits, int64_t kLanes, int kGroupsInStep>
class MaskingStep {
 public:
  static constexpr int kGroups = kGroupsInStep;
  static constexpr int64_t kLength = 4 * kLanes;
  static constexpr int64_t kBytes = kLength * kBits / 8;
  static constexpr int64_t kArranged = QuantizedLoops::ArrangedLength(kLength);
  static constexpr hn::CappedTag<float, kLanes> kTag{};
  using Vector = hn::Vec<hn::CappedTag<float, kLanes>>;

  HWY_INLINE static bool Arrange(float* out, const float* x) {
    // Below this, sums of activations times any weight stay finite.
    const Vector limit = hn::Set(kTag, 0x1p100F);
    // From this on, an activation loses no bits when it is divided.
    const Vector least = hn::Set(kTag, 0x1p-110F);
    auto fits = hn::FirstN(kTag, kLanes);
    std::array<Vector, 4> parts;
    hn::LoadInterleaved4(kTag, x, parts[0], parts[1], parts[2], parts[3]);
    for (int i = 0; i < 4; ++i) {
      const float unit = 1.0F / static_cast<float>(1 << PlaceOf(i));
      parts[i] = Alternate(parts[i]);
      hn::StoreU(parts[i] * hn::Set(kTag, unit), kTag, out + i * kLanes);
      const Vector size = hn::Abs(parts[i]);
      const auto normal = hn::Or(size >= least, size == hn::Zero(kTag));
      fits = hn::And(fits, hn::And(size < limit, normal));
    }
    hn::StoreU((parts[0] + parts[1]) + (parts[2] + parts[3]), kTag,
               out + kLength);
    return hn::AllTrue(kTag, fits);
  }

  HWY_INLINE MaskingStep(const uint8_t* bytes, const float* scales,
                         const float* offsets)
      : scale_(OfLanes(scales)), offset_(OfLanes(offsets)) {
    const Words four = Alternate(Load(bytes));
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) q_[i] = Unpack(four, i);
  }

  HWY_INLINE Vector Add(const float* x, Vector sum) const {
    Vector dot = q_[0] * hn::LoadU(kTag, x);
#pragma GCC unroll 3
    for (int i = 1; i < 4; ++i) {
      dot = hn::MulAdd(q_[i], hn::LoadU(kTag, x + i * kLanes), dot);
    }
    return hn::MulAdd(dot, scale_,
                      hn::MulAdd(hn::LoadU(kTag, x + kLength), offset_, sum));
  }

 private:
  static constexpr hn::CappedTag<uint32_t, kLanes> kWords{};
  using Words = hn::Vec<hn::CappedTag<uint32_t, kLanes>>;

  // The lowest bit of a lane's weight `i`, once it is unpacked. The last byte
  // is moved down, since it would be taken for a sign.
  static constexpr int PlaceOf(int i) {
    return kBits * i == 24 ? 0 : kBits * i;
  }

  HWY_INLINE static Words Load(const uint8_t* bytes) {
    if constexpr (kBits == 4) {
      constexpr hn::Rebind<uint16_t, decltype(kWords)> kHalves;
      constexpr hn::Repartition<uint8_t, decltype(kHalves)> kPacked;
      return hn::PromoteTo(kWords,
                           hn::BitCast(kHalves, hn::LoadU(kPacked, bytes)));
    } else {
      constexpr hn::Repartition<uint8_t, decltype(kWords)> kPacked;
      return hn::BitCast(kWords, hn::LoadU(kPacked, bytes));
    }
  }

  // Gives the even lanes to the first of two groups and the odd ones to the
  // second, so that one load spreads both their scales.
  template <typename V>
  HWY_INLINE static V Alternate(V x) {
    if constexpr (kGroups == 1) return x;
    const Words lane = hn::Iota(kWords, 0);
    const Words from =
        hn::ShiftRight<1>(lane) +
        (lane & hn::Set(kWords, 1)) * hn::Set(kWords, kLanes / 2);
    return hn::TableLookupLanes(x, hn::IndicesFromVec(hn::DFromV<V>(), from));
  }

  HWY_INLINE static Vector Unpack(Words four, int i) {
    const auto mask = hn::Set(kWords, ((1 << kBits) - 1) << PlaceOf(i));
    const auto q = kBits * i == 24 ? hn::ShiftRight<24>(four) : four & mask;
    return hn::ConvertTo(
        kTag, hn::BitCast(hn::RebindToSigned<decltype(kWords)>(), q));
  }

  // The scale or the offset of each lane.
  HWY_INLINE static Vector OfLanes(const float* groups) {
    if constexpr (kGroups == 1) return hn::Set(kTag, groups[0]);
    uint64_t both = 0;
    std::memcpy(&both, groups, sizeof both);
    return hn::BitCast(
        kTag, hn::Set(hn::Repartition<uint64_t, decltype(kTag)>(), both));
  }

  std::array<Vector, 4> q_;
  Vector scale_;
  Vector offset_;
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// A vector of AVX-512 holds all 16 values that a weight of 4 bits can have in
// its group, and one instruction looks up a vector of weights in it.
class TableStep {
 public:
  static constexpr int kGroups = 2;
  static constexpr int64_t kLength = 2 * kAllLanes * kGroups;
  static constexpr int64_t kBytes = kLength / 2;
  static constexpr int64_t kArranged = kLength;
  static constexpr hn::ScalableTag<float> kTag{};
  using Vector = hn::Vec<hn::ScalableTag<float>>;

  HWY_INLINE static bool Arrange(float* out, const float* x) {
    for (int64_t k = 0; k < kLength; k += 2 * kAllLanes) {
      Vector even;
      Vector odd;
      hn::LoadInterleaved2(kTag, x + k, even, odd);
      hn::StoreU(even, kTag, out + k);
      hn::StoreU(odd, kTag, out + k + kAllLanes);
    }
    return true;
  }

  HWY_INLINE TableStep(const uint8_t* bytes, const float* scales,
                       const float* offsets) {
    constexpr hn::ScalableTag<int32_t> kInts;
    constexpr hn::Rebind<uint8_t, decltype(kInts)> kPacked;
    // The lookup reads only the low four bits of an index.
    using Indices = decltype(hn::IndicesFromVec(kTag, hn::Zero(kInts)));
#pragma GCC unroll 2
    for (int i = 0; i < kGroups; ++i) {
      const Vector table =
          hn::MulAdd(hn::Iota(kTag, 0), hn::Set(kTag, scales[i]),
                     hn::Set(kTag, offsets[i]));
      const auto q =
          hn::PromoteTo(kInts, hn::LoadU(kPacked, bytes + i * kAllLanes));
      weights_[2 * i] = hn::TableLookupLanes(table, Indices{q.raw});
      weights_[2 * i + 1] =
          hn::TableLookupLanes(table, Indices{hn::ShiftRight<4>(q).raw});
    }
  }

  HWY_INLINE Vector Add(const float* x, Vector sum) const {
    Vector dot = weights_[0] * hn::LoadU(kTag, x);
#pragma GCC unroll 3
    for (int i = 1; i < 2 * kGroups; ++i) {
      dot = hn::MulAdd(weights_[i], hn::LoadU(kTag, x + i * kAllLanes), dot);
    }
    return sum + dot;
  }

 private:
  std::array<Vector, 2 * kGroups> weights_;
};
#endif

// A place in the three arrays of the weights.
struct Cursor {
  // The empty statement hides the sums from the compiler, which would otherwise
  // keep a pointer for each stream of each array: more than it has registers.
  HWY_INLINE void Advance(int64_t bytes_step, int64_t groups_step) {
    bytes += bytes_step;
    scales += groups_step;
    offsets += groups_step;
    asm("" : "+r"(bytes), "+r"(scales), "+r"(offsets));
  }

  const uint8_t* bytes;
  const float* scales;
  const float* offsets;
};

// kRows rows by `tiles` tiles, from column `first` on. The columns of a tile
// are `gap` apart.
template <typename Step, int kRows>
void DotTiles(float* c, int64_t c_stride, const float* x,
              const QuantizedRows& given, int64_t first, int64_t tiles,
              int64_t gap) {
  // How far ahead it prefetches, in bytes of weights and in groups.
  constexpr int64_t kLead = 1280;
  constexpr int64_t kGroupsLead = 64;
  constexpr int64_t kLine = 64;
  const QuantizedRows w = given;  // A store to `c` might alias the original.
  const int64_t x_stride = QuantizedLoops::ArrangedLength(w.depth);
  const int64_t x_length = w.depth / Step::kLength * Step::kArranged;
  const int64_t groups = w.depth / w.group;
  const int64_t padding = w.stride - w.depth / Step::kLength * Step::kBytes;
  const int64_t bytes_gap = gap * w.stride;
  const int64_t groups_gap = gap * groups;
  Cursor at = {reinterpret_cast<const uint8_t*>(w.bytes), w.scales, w.offsets};
  at.Advance(first * w.stride, first * groups);
  for (const float* all : {at.scales, at.offsets}) {
    PrefetchStarts(all, kDotColumns, groups_gap * sizeof(float),
                   kGroupsLead * sizeof(float));
  }
  PrefetchStarts(at.bytes, kDotColumns, bytes_gap, kLead);
  for (c += first; tiles > 0; --tiles, ++c, at.Advance(padding, 0)) {
    typename Step::Vector sums[kRows][kDotColumns];
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) {
      for (int row = 0; row < kRows; ++row) sums[row][j] = hn::Zero(Step::kTag);
    }
    int64_t left = w.group;
    for (const float* y = x; y < x + x_length; y += Step::kArranged) {
      if (reinterpret_cast<uintptr_t>(at.scales) % kLine <
          Step::kGroups * sizeof(float)) {
        Cursor soon = at;
#pragma GCC unroll 4
        for (int j = 0; j < kDotColumns; ++j, soon.Advance(0, groups_gap)) {
          __builtin_prefetch(soon.scales + kGroupsLead);
          __builtin_prefetch(soon.offsets + kGroupsLead);
        }
      }
      Cursor column = at;
#pragma GCC unroll 4
      for (int j = 0; j < kDotColumns;
           ++j, column.Advance(bytes_gap, groups_gap)) {
        __builtin_prefetch(column.bytes + kLead);
        const Step step(column.bytes, column.scales, column.offsets);
#pragma GCC unroll 2
        for (int row = 0; row < kRows; ++row) {
          sums[row][j] = step.Add(y + row * x_stride, sums[row][j]);
        }
      }
      left -= Step::kLength;
      const bool ends = Step::kGroups > 1 || left == 0;
      if (ends) left = w.group;
      at.Advance(Step::kBytes, ends ? Step::kGroups : 0);
    }
#pragma GCC unroll 2
    for (int row = 0; row < kRows; ++row) {
      const auto dots =
          SumEach(sums[row][0], sums[row][1], sums[row][2], sums[row][3]);
#pragma GCC unroll 4
      for (int j = 0; j < kDotColumns; ++j) {
        c[row * c_stride + j * gap] = dots[j];
      }
    }
  }
}

// Calls `use` with the type of the longest step that divides a group, or that
// is two groups.
template <int kBits, int64_t kLanes = kAllLanes, typename Use>
HWY_INLINE auto WithStep(int64_t depth, int64_t group, const Use& use) {
  if constexpr (4 * kLanes > QuantizedLoops::kMinGroup) {
    if (group == 2 * kLanes && depth % (2 * group) == 0) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
      if constexpr (kBits == 4 && kLanes == kAllLanes)
        return use(std::type_identity<TableStep>());
#endif
      return use(std::type_identity<MaskingStep<kBits, kLanes, 2>>());
    }
    if (group % (4 * kLanes) != 0) {
      return WithStep<kBits, kLanes / 2>(depth, group, use);
    }
  }
  return use(std::type_identity<MaskingStep<kBits, kLanes, 1>>());
}

template <int kBits>
bool Arrange(float* out, const std::byte* x, int64_t depth, int64_t group) {
  return WithStep<kBits>(depth, group, [&](auto kind) HWY_ATTR {
    using Step = typename decltype(kind)::type;
    bool fits = true;
    for (int64_t k = 0; k < depth; k += Step::kLength, out += Step::kArranged) {
      fits &= Step::Arrange(out, reinterpret_cast<const float*>(x) + k);
    }
    return fits;
  });
}

// A tile takes a column from each quarter, since memory is fastest in a few
// long streams. A column that is left over fills a tile of its own.
template <int kBits>
void Dots(float* c, int64_t c_stride, const float* x, int64_t rows,
          const QuantizedRows& w) {
  const int64_t x_stride = QuantizedLoops::ArrangedLength(w.depth);
  const int64_t quarter = w.count / kDotColumns;
  WithStep<kBits>(w.depth, w.group, [&](auto kind) {
    using Step = typename decltype(kind)::type;
    for (int64_t row = 0; row < rows; row += 2) {
      const auto run = [&](int64_t first, int64_t tiles, int64_t gap) {
        if (tiles == 0) return;
        (row + 1 < rows ? DotTiles<Step, 2>
                        : DotTiles<Step, 1>)(c + row * c_stride, c_stride,
                                             x + row * x_stride, w, first,
                                             tiles, gap);
      };
      run(0, quarter, quarter);
      run(quarter * kDotColumns, w.count % kDotColumns, 0);
    }
  });
}

template <int kBits>
void Expand(std::byte* out, const QuantizedPanel& w) {
  constexpr int64_t kWidth = 2 * kAllLanes;
  constexpr hn::ScalableTag<float> kTag;
  constexpr hn::ScalableTag<int32_t> kInts;
  constexpr hn::Rebind<uint8_t, decltype(kInts)> kBytes;
  auto* panel = reinterpret_cast<float*>(out);
  const auto* scales = reinterpret_cast<const float*>(w.scales);
  const auto* offsets = reinterpret_cast<const float*>(w.offsets);
  const auto* bytes = reinterpret_cast<const uint8_t*>(w.bytes);
  const int64_t end = w.first + w.depth;
  for (int64_t k = w.first; k < end; scales += kWidth, offsets += kWidth) {
    const std::array scale = {hn::LoadU(kTag, scales),
                              hn::LoadU(kTag, scales + kAllLanes)};
    const std::array offset = {hn::LoadU(kTag, offsets),
                               hn::LoadU(kTag, offsets + kAllLanes)};
    const auto put = [&](auto select) HWY_ATTR {
#pragma GCC unroll 2
      for (int i = 0; i < 2; ++i) {
        const auto q = select(
            hn::PromoteTo(kInts, hn::LoadU(kBytes, bytes + i * kAllLanes)));
        hn::StoreU(hn::MulAdd(hn::ConvertTo(kTag, q), scale[i], offset[i]),
                   kTag, panel + i * kAllLanes);
      }
      panel += kWidth;
    };
    for (const int64_t stop = std::min(k - k % w.group + w.group, end);
         k < stop; ++k) {
      if (kBits == 4 && k % 2 == 0) {
        put([&](auto q) HWY_ATTR { return q & hn::Set(kInts, 15); });
      } else {
        put([](auto q) HWY_ATTR { return hn::ShiftRight<8 - kBits>(q); });
        bytes += kWidth;
      }
    }
  }
}

template <int kBits>
constexpr QuantizedLoops kLoops = {Arrange<kBits>, Dots<kBits>, Expand<kBits>};

}  // namespace

void InstallQuantizedGemm(Loops& loops) {
  loops.quantized4 = &kLoops<4>;
  loops.quantized8 = &kLoops<8>;
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
