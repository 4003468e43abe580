// Loops in plain C++, made from what an op does to one element.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_SCALAR_MAP_AND_FOLD_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_SCALAR_MAP_AND_FOLD_H_

#include <cstdint>
#include <type_traits>

#include "plugins/cpu/simd/arithmetic.h"

namespace tp::cpu {

// A MapLoop.
template <auto& F, typename T>
void Map(void* out, const void* const* in, int64_t count) {
  const void* first = in[0];
  const void* second = in[kLastInput<F, T>];
  auto* result = static_cast<decltype(Apply<F, T>(first, second, 0))*>(out);
  for (int64_t i = 0; i < count; ++i) result[i] = Apply<F, T>(first, second, i);
}

// Pairwise, so that rounding errors grow with the logarithm of the count.
template <auto& F, typename T>
T FoldRange(const void* in, int64_t begin, int64_t end) {
  if (!std::is_integral_v<T> && end - begin > 16) {
    const int64_t middle = begin + (end - begin) / 2;
    return F(FoldRange<F, T>(in, begin, middle),
             FoldRange<F, T>(in, middle, end));
  }
  T total = Element<T>(in, begin);
  for (int64_t i = begin + 1; i < end; ++i) total = F(total, Element<T>(in, i));
  return total;
}

// A FoldLoop.
template <auto& F, typename T>
void Fold(void* out, const void* in, int64_t count) {
  *static_cast<T*>(out) = FoldRange<F, T>(in, 0, count);
}

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_SCALAR_MAP_AND_FOLD_H_
