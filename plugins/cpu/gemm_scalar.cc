// The loops of matmul in plain C++, for every real dtype.

#include <algorithm>
#include <array>
#include <cstdint>

#include "plugins/cpu/arithmetic.h"
#include "plugins/cpu/loops.h"

namespace tp::cpu {
namespace {

constexpr int64_t kPanelWidth = 4;

template <typename T>
void MultiplyPacked(const Strip& strip) {
  for (int64_t row = 0; row < strip.rows; ++row) {
    T* c = static_cast<T*>(strip.c) + row * strip.c_stride;
    for (int64_t first = 0; first < strip.columns; first += kPanelWidth) {
      std::array<T, kPanelWidth> sums{};
      for (int64_t k = 0; k < strip.depth; ++k) {
        const T a = Element<T>(strip.a, row * strip.a_stride + k);
        const int64_t b = first * strip.depth + k * kPanelWidth;
        for (int64_t j = 0; j < kPanelWidth; ++j) {
          sums[j] = kAdd(sums[j], kMultiply(a, Element<T>(strip.b, b + j)));
        }
      }
      for (int64_t j = 0; j < std::min(kPanelWidth, strip.columns - first);
           ++j) {
        c[first + j] = strip.accumulate ? kAdd(c[first + j], sums[j]) : sums[j];
      }
    }
  }
}

template <typename... T>
void Set(Loops& loops, Types<T...>) {
  (loops.product.Set("matmul", kDtypeOf<T>, {kPanelWidth, MultiplyPacked<T>}),
   ...);
}

}  // namespace

void SetScalarProducts(Loops& loops) { Set(loops, kReals); }

}  // namespace tp::cpu
