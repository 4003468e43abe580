// The loops of matmul in plain C++, for integers and floats.

#include <array>
#include <cstdint>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/gemm_loops.h"
#include "plugins/cpu/simd/loops.h"

namespace tp::cpu {
namespace {

constexpr int64_t kPanelWidth = 4;

template <typename T, int64_t kColumns>
void MultiplyRow(const Tiles& tiles, const void* a, const void* b, T* c) {
  std::array<T, kColumns> sums{};
  for (int64_t k = 0; k < tiles.depth; ++k) {
    const T x = Element<T>(a, k * tiles.a_column_stride);
    for (int64_t j = 0; j < kColumns; ++j) {
      const T y = Element<T>(b, k * tiles.b_row_stride + j);
      sums[j] = kAdd(sums[j], kMultiply(x, y));
    }
  }
  for (int64_t j = 0; j < kColumns; ++j) {
    c[j] = tiles.accumulate ? kAdd(c[j], sums[j]) : sums[j];
  }
}

template <typename T>
void Outer(const Tiles& tiles) {
  const Series& series = tiles.series;
  for (int64_t i = 0; i < series.count; ++i) {
    const auto* a = reinterpret_cast<const T*>(tiles.a + i * series.a_step);
    const auto* b = reinterpret_cast<const T*>(tiles.b + i * series.b_step);
    auto* c = reinterpret_cast<T*>(tiles.c + i * series.c_step);
    for (int64_t row = 0; row < tiles.rows; ++row) {
      const T* x = a + row * tiles.a_row_stride;
      T* sums = c + row * tiles.c_stride;
      if (tiles.columns == kPanelWidth) {
        MultiplyRow<T, kPanelWidth>(tiles, x, b, sums);
        continue;
      }
      for (int64_t j = 0; j < tiles.columns; ++j) {
        MultiplyRow<T, 1>(tiles, x, b + j, sums + j);
      }
    }
  }
}

template <typename T>
void Add(std::byte* c, int64_t c_stride, Addend other, int64_t rows,
         int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    T* sums = reinterpret_cast<T*>(c) + row * c_stride;
    for (int64_t j = 0; j < columns; ++j) {
      sums[j] = kAdd(sums[j], Element<T>(other.data, row * other.stride + j));
    }
  }
}

template <typename T>
constexpr GemmLoops kLoops = {.size = sizeof(T),
                              .panel_width = kPanelWidth,
                              .outer = Outer<T>,
                              .add = Add<T>};

template <typename... T>
void SetProducts(Loops& loops, Types<T...>) {
  (loops.gemm.Set("matmul", kDtypeOf<T>, &kLoops<T>), ...);
}

}  // namespace

void SetScalarProducts(Loops& loops) { SetProducts(loops, kNumbers); }

}  // namespace tp::cpu
