// The random generator, as core/ops/random.cc defines it.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_SPLIT_MIX_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_SPLIT_MIX_H_

#include <cstdint>

namespace tp::cpu {

// SplitMix64, whose words can be read in any order.
class SplitMix {
 public:
  SplitMix(uint64_t seed, uint64_t stream)
      : start_(Mix(seed + stream * kStride)) {}

  [[gnu::always_inline]] uint64_t operator[](uint64_t i) const {
    return Mix(start_ + (i + 1) * kStride);
  }

 private:
  static constexpr uint64_t kStride = 0x9e3779b97f4a7c15;

  [[gnu::always_inline]] static uint64_t Mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t start_;
};

// The one input of the map loops named "draw". Element i of the result is
// (the top `bits` bits of words[first + i] + offset) * scale, in its dtype.
struct Draw {
  template <typename T>
  [[gnu::always_inline]] T At(int64_t i) const {
    const auto top = static_cast<int64_t>(words[first + i] >> (64 - bits));
    return (static_cast<T>(top) + static_cast<T>(offset)) *
           static_cast<T>(scale);
  }

  SplitMix words;
  int64_t first;
  int bits;
  double offset;
  double scale;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_SPLIT_MIX_H_
