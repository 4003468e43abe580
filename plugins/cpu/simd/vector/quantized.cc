// The vector loops of products with quantised weights. Highway compiles this
// file once for each instruction set, by including it again.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "plugins/cpu/simd/gemm_loops.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/unpacking_loops.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/quantized.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kAllLanes = hn::MaxLanes(hn::ScalableTag<float>());

// Dot products with weights that are never scaled one by one. A step takes four
// vectors of kGroups groups, and adds scale * sum(q x) + offset * sum(x) in
// each lane. For each step, the arranged activations hold four vectors and
// their sum.
//
// Weights are not shifted into place either. A lane takes four, and masks each
// where it lies. The activation that meets it has been divided to make up.
template <int kBits, int64_t kLanes, int kGroups>
class QuantizedDots {
 public:
  static constexpr int64_t kStep = 4 * kLanes;

  static bool Arrange(float* out, const float* x, int64_t depth) {
    // Sums of smaller ones times any q stay finite.
    const Vector limit = hn::Set(kTag, 0x1p100F);
    // Larger ones lose no bits when they are divided.
    const Vector least = hn::Set(kTag, 0x1p-110F);
    auto fits = hn::FirstN(kTag, kLanes);
    for (int64_t k = 0; k < depth; k += kStep, out += kArrangedStep) {
      Four parts;
      hn::LoadInterleaved4(kTag, x + k, parts[0], parts[1], parts[2], parts[3]);
      for (int i = 0; i < 4; ++i) {
        const float unit = 1.0F / static_cast<float>(1 << PlaceOf(i));
        hn::StoreU(parts[i] * hn::Set(kTag, unit), kTag, out + i * kLanes);
        const Vector size = hn::Abs(parts[i]);
        const auto normal = hn::Or(size >= least, size == hn::Zero(kTag));
        fits = hn::And(fits, hn::And(size < limit, normal));
      }
      hn::StoreU((parts[0] + parts[1]) + (parts[2] + parts[3]), kTag,
                 out + kStep);
    }
    return hn::AllTrue(kTag, fits);
  }

  static void Dots(float* c, int64_t c_stride, const float* x, int64_t rows,
                   const QuantizedRows& w) {
    const int64_t x_stride = QuantizedLoops::ArrangedLength(w.depth);
    for (int64_t column = 0; column < w.count; column += kDotColumns) {
      for (int64_t row = 0; row < rows; row += 2) {
        (row + 1 < rows ? Tile<2> : Tile<1>)(c + row * c_stride, c_stride,
                                             x + row * x_stride, w, column);
      }
    }
  }

 private:
  static constexpr hn::CappedTag<float, kLanes> kTag{};
  static constexpr hn::CappedTag<int32_t, kLanes> kInts{};
  static constexpr int64_t kArrangedStep =
      QuantizedLoops::ArrangedLength(kStep);
  static constexpr int64_t kStepBytes = kStep * kBits / 8;
  using Vector = hn::Vec<hn::CappedTag<float, kLanes>>;
  using Four = std::array<Vector, 4>;

  HWY_INLINE static Four Load(const float* x) {
    return {hn::LoadU(kTag, x), hn::LoadU(kTag, x + kLanes),
            hn::LoadU(kTag, x + 2 * kLanes), hn::LoadU(kTag, x + 3 * kLanes)};
  }

  // The lowest bit of a lane's weight `i`, once it is unpacked. The last byte
  // is moved down, since it would be taken for a sign.
  static constexpr int PlaceOf(int i) {
    return kBits * i == 24 ? 0 : kBits * i;
  }

  HWY_INLINE static Vector Unpack(const uint8_t* bytes, int i) {
    constexpr hn::RebindToUnsigned<decltype(kInts)> kBitsTag;
    hn::Vec<decltype(kBitsTag)> four;
    if constexpr (kBits == 4) {
      constexpr hn::Rebind<uint16_t, decltype(kInts)> kWords;
      constexpr hn::Repartition<uint8_t, decltype(kWords)> kBytes;
      four = hn::PromoteTo(kBitsTag,
                           hn::BitCast(kWords, hn::LoadU(kBytes, bytes)));
    } else {
      constexpr hn::Repartition<uint8_t, decltype(kInts)> kBytes;
      four = hn::BitCast(kBitsTag, hn::LoadU(kBytes, bytes));
    }
    const auto q =
        kBits * i == 24
            ? hn::ShiftRight<24>(four)
            : four & hn::Set(kBitsTag, ((1 << kBits) - 1) << PlaceOf(i));
    return hn::ConvertTo(kTag, hn::BitCast(kInts, q));
  }

  // The scale or the offset of each lane in a step.
  HWY_INLINE static Vector OfLanes(const float* groups) {
    const Vector first = hn::Set(kTag, groups[0]);
    if constexpr (kGroups == 1) return first;
    return hn::IfThenElse(hn::FirstN(kTag, kLanes / 2), first,
                          hn::Set(kTag, groups[1]));
  }

  // kRows rows by the kDotColumns columns from `column` on. Where the columns
  // run out, the last is computed again.
  template <int kRows>
  static void Tile(float* c, int64_t c_stride, const float* x,
                   const QuantizedRows& w, int64_t column) {
    const int64_t x_stride = QuantizedLoops::ArrangedLength(w.depth);
    const int64_t groups = w.depth / w.group;
    std::array<const uint8_t*, kDotColumns> bytes;
    std::array<const float*, kDotColumns> scales;
    std::array<const float*, kDotColumns> offsets;
    Vector sums[kRows][kDotColumns];
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) {
      const int64_t n = std::min(column + j, w.count - 1);
      bytes[j] = reinterpret_cast<const uint8_t*>(w.bytes) + n * w.stride;
      scales[j] = w.scales + n * groups;
      offsets[j] = w.offsets + n * groups;
      for (int row = 0; row < kRows; ++row) sums[row][j] = hn::Zero(kTag);
    }
    // Two tiles ahead or more, if the rows lie side by side.
    constexpr int64_t kMinLead = 6144;
    constexpr int64_t kFloatsInLine = 16;
    const uint8_t* soon =
        bytes[0] + std::max(2 * kDotColumns * w.stride, kMinLead);
    for (int64_t i = 0; i < kDotColumns * groups; i += kFloatsInLine) {
      __builtin_prefetch(scales[0] + i + 32 * kFloatsInLine);
      __builtin_prefetch(offsets[0] + i + 32 * kFloatsInLine);
    }
    int64_t index = 0;  // Of the group.
    int64_t left = w.group;
    for (int64_t at = 0; at < w.depth * kBits / 8;
         at += kStepBytes, x += kArrangedStep) {
      for (int64_t i = 0; i < kDotColumns * kStepBytes; i += 64) {
        __builtin_prefetch(soon + kDotColumns * at + i);
      }
#pragma GCC unroll 4
      for (int j = 0; j < kDotColumns; ++j) {
        const uint8_t* from = bytes[j] + at;
        const Four q = {Unpack(from, 0), Unpack(from, 1), Unpack(from, 2),
                        Unpack(from, 3)};
        const Vector scale = OfLanes(scales[j] + index);
        const Vector offset = OfLanes(offsets[j] + index);
#pragma GCC unroll 2
        for (int row = 0; row < kRows; ++row) {
          const Four y = Load(x + row * x_stride);
          const Vector dot = hn::MulAdd(
              q[3], y[3],
              hn::MulAdd(q[2], y[2], hn::MulAdd(q[1], y[1], q[0] * y[0])));
          const Vector total = hn::LoadU(kTag, x + row * x_stride + kStep);
          sums[row][j] =
              hn::MulAdd(dot, scale, hn::MulAdd(total, offset, sums[row][j]));
        }
      }
      left -= kStep;
      if (kGroups > 1 || left == 0) {
        left = w.group;
        index += kGroups;
      }
    }
#pragma GCC unroll 2
    for (int row = 0; row < kRows; ++row) {
      StoreFirst(
          SumEach(sums[row][0], sums[row][1], sums[row][2], sums[row][3]),
          w.count - column, c + row * c_stride + column);
    }
  }
};

// Calls `use` with the QuantizedDots of the longest step that divides a group,
// or that is two groups.
template <int kBits, int64_t kLanes = kAllLanes, typename Use>
HWY_INLINE auto WithDots(int64_t depth, int64_t group, const Use& use) {
  if constexpr (4 * kLanes > QuantizedLoops::kMinGroup) {
    if (group == 2 * kLanes && depth % (2 * group) == 0) {
      return use(QuantizedDots<kBits, kLanes, 2>());
    }
    if (group % (4 * kLanes) != 0)
      return WithDots<kBits, kLanes / 2>(depth, group, use);
  }
  return use(QuantizedDots<kBits, kLanes, 1>());
}

template <int kBits>
bool Arrange(float* out, const std::byte* x, int64_t depth, int64_t group) {
  return WithDots<kBits>(depth, group, [&](auto dots) {
    return dots.Arrange(out, reinterpret_cast<const float*>(x), depth);
  });
}

template <int kBits>
void Dots(float* c, int64_t c_stride, const float* x, int64_t rows,
          const QuantizedRows& w) {
  WithDots<kBits>(w.depth, w.group,
                  [&](auto dots) { dots.Dots(c, c_stride, x, rows, w); });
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

void InstallQuantized(Loops& loops) {
  loops.quantized4 = &kLoops<4>;
  loops.quantized8 = &kLoops<8>;
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
