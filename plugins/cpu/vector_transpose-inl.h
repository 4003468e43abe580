// The vector loop that transposes a matrix.

// Compiled once for each instruction set, so the guard toggles.
#if defined(PLUGINS_CPU_VECTOR_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUGINS_CPU_VECTOR_TRANSPOSE_INL_H_
#undef PLUGINS_CPU_VECTOR_TRANSPOSE_INL_H_
#else
#define PLUGINS_CPU_VECTOR_TRANSPOSE_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Transposes blocks of four columns and one row for each lane. The shuffles
// work within 128 bits, so a wider vector takes its upper half from four rows
// further down. Memory is accessed as bytes, which may have any alignment.
inline void Transpose32(std::byte* out, int64_t out_stride, const std::byte* in,
                        int64_t in_stride, int64_t rows, int64_t columns) {
  constexpr hn::CappedTag<uint8_t, 32> kBytes;
  constexpr hn::Repartition<uint32_t, decltype(kBytes)> kWords;
  constexpr hn::Repartition<uint64_t, decltype(kBytes)> kPairs;
  constexpr int64_t kLanes = hn::MaxLanes(kWords);
  const auto from = [=](int64_t i, int64_t j) {
    return reinterpret_cast<const uint8_t*>(in + i * in_stride + j * 4);
  };
  const auto to = [=](int64_t i, int64_t j) {
    return reinterpret_cast<uint8_t*>(out + j * out_stride + i * 4);
  };
  const auto load = [&](int64_t i, int64_t j) HWY_ATTR {
    constexpr hn::Full128<uint8_t> kHalf;
    const auto lower = hn::LoadU(kHalf, from(i, j));
#if HWY_MAX_BYTES > 16
    const auto upper = hn::LoadU(kHalf, from(i + 4, j));
    return hn::BitCast(kWords, hn::Combine(kBytes, upper, lower));
#else
    return hn::BitCast(kWords, lower);
#endif
  };
  const auto store = [&](int64_t i, int64_t j, auto top, auto bottom) HWY_ATTR {
    const auto a = hn::BitCast(kPairs, top);
    const auto b = hn::BitCast(kPairs, bottom);
    hn::StoreU(hn::BitCast(kBytes, hn::InterleaveLower(kPairs, a, b)), kBytes,
               to(i, j));
    hn::StoreU(hn::BitCast(kBytes, hn::InterleaveUpper(kPairs, a, b)), kBytes,
               to(i, j + 1));
  };
  const int64_t whole_rows = rows / kLanes * kLanes;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t j = 0; j < whole_columns; j += 4) {
    for (int64_t i = 0; i < whole_rows; i += kLanes) {
      const auto a = load(i, j);
      const auto b = load(i + 1, j);
      const auto c = load(i + 2, j);
      const auto d = load(i + 3, j);
      store(i, j, hn::InterleaveLower(kWords, a, b),
            hn::InterleaveLower(kWords, c, d));
      store(i, j + 2, hn::InterleaveUpper(kWords, a, b),
            hn::InterleaveUpper(kWords, c, d));
    }
  }
  for (int64_t i = whole_columns < columns ? 0 : whole_rows; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      std::memcpy(to(i, j), from(i, j), 4);
    }
  }
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
