// The vector loops of convolution and pooling. Highway compiles this file once
// for each instruction set, by including it again.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <utility>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/vector/targets.h"
#include "plugins/cpu/simd/window_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/windows.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());

// What a loop does with the elements of `x`.
enum class Use { kBroadcast, kMultiply, kAdd, kMaximize };

template <typename T>
HWY_INLINE auto LoadVector(const std::byte* row, int index = 0) {
  return hn::LoadU(hn::ScalableTag<T>(),
                   reinterpret_cast<const T*>(row) + index * kLanes<T>);
}

// Takes `x` into `sum`.
template <Use kUse, typename Vector>
HWY_INLINE Vector Combine(Vector sum, Vector x) {
  if constexpr (kUse != Use::kMaximize) return sum + x;
  return hn::IfThenElse(hn::Or(x > sum, hn::IsNaN(x)), x, sum);
}

// Tiles of kRows positions by kVectors, whose sums stay in registers.
template <typename T, Use kUse, int kVectors, int kRows>
void WindowTiles(const Windows& given, std::span<const Offsets> positions) {
  // A copy, since a store to the sums might alias the original.
  const Windows windows = given;
  constexpr hn::ScalableTag<T> kTag;
  using Vector = hn::Vec<hn::ScalableTag<T>>;
  for (; !positions.empty(); positions = positions.subspan(kRows)) {
    const std::byte* x[kRows];
    Vector sums[kRows][kVectors];
#pragma GCC unroll 9
    for (int row = 0; row < kRows; ++row) {
      x[row] = windows.x + positions[row].input;
      __builtin_prefetch(windows.sums + positions[row].panel);
#pragma GCC unroll 2
      for (int i = 0; i < kVectors; ++i) {
        sums[row][i] = kUse == Use::kMaximize
                           ? hn::Set(kTag, -std::numeric_limits<T>::infinity())
                           : hn::Zero(kTag);
      }
    }
    for (const Offsets& tap : windows.taps) {
#pragma GCC unroll 9
      for (int row = 0; row < kRows; ++row) {
        const std::byte* from = x[row] + tap.input;
        const Vector element =
            kUse == Use::kBroadcast
                ? hn::Set(kTag, *reinterpret_cast<const T*>(from))
                : LoadVector<T>(from);
#pragma GCC unroll 2
        for (int i = 0; i < kVectors; ++i) {
          Vector& sum = sums[row][i];
          if constexpr (kUse == Use::kBroadcast || kUse == Use::kMultiply) {
            sum = hn::MulAdd(
                element, LoadVector<T>(windows.weights + tap.panel, i), sum);
          } else {
            sum = Combine<kUse>(sum, element);
          }
        }
      }
    }
#pragma GCC unroll 9
    for (int row = 0; row < kRows; ++row) {
      std::byte* out = windows.sums + positions[row].panel;
      const std::byte* before = windows.first ? windows.bias : out;
#pragma GCC unroll 2
      for (int i = 0; i < kVectors; ++i) {
        Vector sum = sums[row][i];
        if (kUse != Use::kMaximize || !windows.first) {
          sum = Combine<kUse>(LoadVector<T>(before, i), sum);
        }
        hn::StoreU(sum, kTag, reinterpret_cast<T*>(out) + i * kLanes<T>);
      }
    }
  }
}

// Cuts the positions into the fewest tiles, whose heights differ by one at
// most.
template <typename T, Use kUse, int kVectors, size_t kMostRows>
void CutIntoTiles(const Windows& windows) {
  static constexpr auto kByHeight =
      []<size_t... kIndex>(std::index_sequence<kIndex...>) {
        return std::array{WindowTiles<T, kUse, kVectors, kIndex + 1>...};
      }(std::make_index_sequence<kMostRows>());
  const size_t tiles = (windows.positions.size() - 1) / kMostRows + 1;
  const size_t height = windows.positions.size() / tiles;
  const size_t taller = windows.positions.size() % tiles * (height + 1);
  if (taller > 0) kByHeight[height](windows, windows.positions.first(taller));
  kByHeight[height - 1](windows, windows.positions.subspan(taller));
}

// With so few taps it is their weights that stay in registers, and each
// position is finished in one go.
template <typename T, int kTaps>
void SmallWindows(const Windows& given) {
  const Windows windows = given;
  constexpr hn::ScalableTag<T> kTag;
  const std::byte* x[kTaps];
  hn::Vec<hn::ScalableTag<T>> weights[kTaps];
#pragma GCC unroll 9
  for (int i = 0; i < kTaps; ++i) {
    x[i] = windows.x + windows.taps[i].input;
    weights[i] = LoadVector<T>(windows.weights + windows.taps[i].panel);
  }
  const auto bias = LoadVector<T>(windows.bias);
  for (const Offsets& position : windows.positions) {
    auto sum = bias;
#pragma GCC unroll 9
    for (int i = 0; i < kTaps; ++i) {
      sum = hn::MulAdd(LoadVector<T>(x[i] + position.input), weights[i], sum);
    }
    hn::StoreU(sum, kTag, reinterpret_cast<T*>(windows.sums + position.panel));
  }
}

// Nine is both the taps of a 3 x 3 window and the positions of its gradient.
template <typename T>
void MultiplyLanes(const Windows& windows) {
  static constexpr std::array kByTaps = {
      SmallWindows<T, 1>, SmallWindows<T, 2>, SmallWindows<T, 3>,
      SmallWindows<T, 4>, SmallWindows<T, 5>, SmallWindows<T, 6>,
      SmallWindows<T, 7>, SmallWindows<T, 8>, SmallWindows<T, 9>};
  const size_t taps = windows.taps.size();
  if (windows.first && taps > 0 && taps <= kByTaps.size()) {
    return kByTaps[taps - 1](windows);
  }
  CutIntoTiles<T, Use::kMultiply, 1, 9>(windows);
}

// Finds the first maximum of each window, and then compares it with that of
// the earlier taps.
template <typename T>
void SearchWindows(const Windows& given) {
  const Windows windows = given;
  constexpr hn::ScalableTag<T> kTag;
  constexpr hn::RebindToSigned<decltype(kTag)> kRowTag;
  using Row = hn::TFromD<decltype(kRowTag)>;
  for (const Offsets& position : windows.positions) {
    auto* where = reinterpret_cast<int64_t*>(windows.sums + position.panel);
    T* earlier = reinterpret_cast<T*>(where + kLanes<T>);
    if (windows.first) std::fill_n(where, kLanes<T>, -1);
    if (windows.taps.empty()) continue;
    const auto row_of = [&](const Offsets& tap) HWY_ATTR {
      const size_t offset = position.input + tap.input;
      return hn::Set(kRowTag, static_cast<Row>(offset / sizeof(T) / kLanes<T>));
    };
    const std::byte* x = windows.x + position.input;
    auto best = LoadVector<T>(x + windows.taps[0].input);
    auto row = row_of(windows.taps[0]);
    for (const Offsets& tap : windows.taps.subspan(1)) {
      const auto element = LoadVector<T>(x + tap.input);
      const auto stays = hn::Or(element <= best, hn::IsNaN(best));
      best = hn::IfThenElse(stays, best, element);
      row = hn::IfThenElse(hn::RebindMask(kRowTag, stays), row, row_of(tap));
    }
    std::array<T, kLanes<T>> maxima;
    std::array<Row, kLanes<T>> rows;
    hn::StoreU(best, kTag, maxima.data());
    hn::StoreU(row, kRowTag, rows.data());
    for (int64_t i = 0; i < kLanes<T>; ++i) {
      if (where[i] >= 0 && (maxima[i] <= earlier[i] || IsNan(earlier[i])))
        continue;
      earlier[i] = maxima[i];
      where[i] = windows.indices[rows[i]].input;
    }
  }
}

template <typename T>
void SetWindowLoops(Loops& loops) {
  using enum Use;
  const auto set = [&](std::string_view name, WindowLoop loop) {
    loops.window.Set(name, kDtypeOf<T>, loop);
  };
  static_assert(2 * kLanes<T> * sizeof(T) <= kMaxPanelRowBytes);
  // Six rows of two vectors fill the vector registers of AVX2, and the
  // addresses of eight rows fill the others.
  set("nn.conv", {CutIntoTiles<T, kBroadcast, 2, 6>, 2 * kLanes<T>, false});
  set("nn.conv narrow", {CutIntoTiles<T, kBroadcast, 1, 8>, kLanes<T>, false});
  set("nn.conv lanewise", {MultiplyLanes<T>, kLanes<T>, true});
  set("nn.sum_pool", {CutIntoTiles<T, kAdd, 1, 4>, kLanes<T>, true});
  set("nn.max_pool", {CutIntoTiles<T, kMaximize, 1, 4>, kLanes<T>, true});
  set("nn.argmax_pool", {SearchWindows<T>, kLanes<T>, true, true});
}

}  // namespace

void InstallWindows(Loops& loops) {
  SetWindowLoops<float>(loops);
  SetWindowLoops<double>(loops);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
