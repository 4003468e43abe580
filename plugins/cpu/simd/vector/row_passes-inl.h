// What softmax and layer norm share. Each makes several passes over a row, and
// only the first reads memory. So the later passes keep memory busy with a
// BackgroundIo.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_ROW_PASSES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_ROW_PASSES_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_ROW_PASSES_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_ROW_PASSES_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "plugins/cpu/simd/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

// Keeps memory busy while a loop computes on rows that are in cache. At each
// Step, a cache line at a time, it prefetches the rows at `next`, and copies
// the previous rows' results from `in` to `out`, past the caches.
class BackgroundIo {
 public:
  static constexpr int64_t kLine = 64;

  explicit BackgroundIo(const void* next)
      : next_(reinterpret_cast<uintptr_t>(next)) {}
  // `bytes` is a line at least.
  BackgroundIo(const void* next, void* out, const void* in, int64_t bytes)
      : BackgroundIo(next) {
    const auto head = -reinterpret_cast<intptr_t>(out) & (kLine - 1);
    std::memcpy(out, in, head);
    out_ = static_cast<uint8_t*>(out) + head;
    in_ = static_cast<const uint8_t*>(in) + head;
    bytes_ = bytes - head;
  }

  // Moves on by the lines that kBytes fill, or by one.
  template <int64_t kBytes>
  HWY_INLINE void Step() {
    constexpr hn::ScalableTag<uint8_t> kTag;
    const uint8_t* in = in_;
    uint8_t* out = out_;
    const int64_t last = bytes_ - kLine;
    int64_t at = done_;
#pragma GCC unroll 4
    for (int64_t moved = 0; moved < kBytes; moved += kLine, at += kLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_ + at), 0, 2);
      if (at > last) continue;
#pragma GCC unroll 4
      for (size_t i = 0; i < kLine; i += hn::MaxLanes(kTag)) {
        hn::Stream(hn::LoadU(kTag, in + at + i), kTag, out + at + i);
      }
    }
    done_ = at;
  }

  // Writes whatever is left.
  void Finish() {
    while (done_ + kLine <= bytes_) Step<kLine>();
    const int64_t whole = bytes_ / kLine * kLine;
    if (whole < bytes_) std::memcpy(out_ + whole, in_ + whole, bytes_ - whole);
  }

 private:
  uintptr_t next_;  // It may be past the end, as fetching cannot fault.
  uint8_t* out_ = nullptr;
  const uint8_t* in_ = nullptr;
  int64_t bytes_ = 0;
  int64_t done_ = 0;
};

// A result of many tiles is written past the caches, each tile while the next
// is computed. The memory of the last two tiles serves as the double buffer.
template <typename T, typename Function>
HWY_INLINE void InTiles(void* result, const void* input, int64_t rows,
                        int64_t count, const Function& function) {
  constexpr int64_t kTile = 4096 / sizeof(T);
  auto* out = static_cast<T*>(result);
  const auto* in = static_cast<const T*>(input);
  if (rows * count >= 16 * kTile && rows >= 4 && out != in) {
    const int64_t step = (kTile + count - 1) / count;
    const int64_t tile = step * count;
    T* room = out + rows * count - tile;
    T* other = room - tile;
    BackgroundIo io(in + tile);
    for (; rows >= 3 * step; rows -= step, in += tile, out += tile) {
      function(room, in, step, count, io);
      io.Finish();
      io = BackgroundIo(in + 2 * tile, out, room, tile * sizeof(T));
      std::swap(room, other);
    }
    io.Finish();
    hwy::FlushStream();
  }
  BackgroundIo io(in + rows * count);
  function(out, in, rows, count, io);
}

// A row of one vector or more is covered by vectors from its start, and by
// one at its end. This zeroes the lanes in which that overlaps the others.
template <typename V>
HWY_INLINE V OwnLanes(V last, int64_t count) {
  constexpr hn::DFromV<V> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  return hn::IfThenZeroElse(hn::FirstN(kTag, -count & (kLanes - 1)), last);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
