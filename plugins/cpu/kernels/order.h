// The order of elements, as unsigned keys, so that one sort or search serves
// all real dtypes. NaN is greatest, and the two zeros are equal.

#ifndef TENSORPLUG_PLUGINS_CPU_KERNELS_ORDER_H_
#define TENSORPLUG_PLUGINS_CPU_KERNELS_ORDER_H_

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"

namespace tp::cpu {

// How many cheap elements cost as much as placing one in the order.
inline constexpr int64_t kComparisons = 32;

template <typename T>
using ShortKey = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
template <typename T>
constexpr ShortKey<T> kTopBit = ~(~ShortKey<T>{0} >> 1);

template <typename T>
ShortKey<T> KeyOf(T x) {
  using Key = ShortKey<T>;
  if constexpr (std::is_floating_point_v<T>) {
    // In integers and without a branch, so that loops over it are vectorised.
    const auto bits = std::bit_cast<Key>(x);
    const Key size = bits & ~kTopBit<T>;
    const Key sign = -(bits >> (8 * sizeof(Key) - 1));
    const Key nan =
        -Key{size > std::bit_cast<Key>(std::numeric_limits<T>::infinity())};
    return (kTopBit<T> + ((size ^ sign) - sign)) | nan;
  } else {
    return static_cast<Key>(x) ^ (std::is_signed_v<T> ? kTopBit<T> : 0);
  }
}

// The inverse of KeyOf, for all but NaN and -0.
template <typename T>
T ValueOf(ShortKey<T> key) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>(key < kTopBit<T> ? -key : key ^ kTopBit<T>);
  } else {
    return static_cast<T>(key ^ (std::is_signed_v<T> ? kTopBit<T> : 0));
  }
}

struct LongKey {
  auto operator<=>(const LongKey&) const = default;
  LongKey operator~() const { return {~first, ~second, ~third}; }

  uint64_t first;
  uint64_t second;
  uint64_t third;
};

inline LongKey KeyOf(Int128 x) {
  return {0, KeyOf(static_cast<int64_t>(x >> 64)), static_cast<uint64_t>(x)};
}

// NumPy's order: by the real part and then the imaginary, with NaNs last.
template <typename T>
LongKey KeyOf(std::complex<T> z) {
  const uint64_t nans = 2 * std::isnan(z.real()) + std::isnan(z.imag());
  return {nans, KeyOf(z.real()), KeyOf(z.imag())};
}

// Sorts keys, or structs that are laid out as one, on one thread.
class KeySorter {
 public:
  // Only `simd=none` has no stream loop, and it must use no vector code.
  explicit KeySorter(const Launch& launch)
      : scalar_(launch.loops.stream == nullptr) {}

  template <typename Item>
  void Sort(std::span<Item> items) const {
    using Integer =
        std::conditional_t<sizeof(Item) == 16, hwy::uint128_t, ShortKey<Item>>;
    if (sizeof(Item) != sizeof(Integer) || items.size() < kFew || scalar_) {
      return std::sort(items.begin(), items.end());
    }
    vector_sort_(reinterpret_cast<Integer*>(items.data()), items.size(),
                 hwy::SortAscending());
  }

 private:
  // Below this many items, starting the vector sort costs more than it saves.
  static constexpr size_t kFew = 32;

  hwy::Sorter vector_sort_;
  bool scalar_;
};

// Returns make(T()) for the type T that `dtype` is compared in, or null if it
// has no order.
template <typename Make>
Kernel KernelForOrdered(DLDataType dtype, const Make& make) {
  dtype = ComputeDtype(dtype);
  if (dtype == kComplex64) return make(std::complex<float>());
  if (dtype == kComplex128) return make(std::complex<double>());
  if (dtype == kInt128) return make(Int128());
  return [&]<typename... T>(Types<T...>) {
    Kernel kernel;
    ((dtype == kDtypeOf<T> ? void(kernel = make(T())) : void()), ...);
    return kernel;
  }(kReals);
}

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_KERNELS_ORDER_H_
