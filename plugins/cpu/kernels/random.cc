// Random integers, in one pass. They are the same as those of the op's
// decomposition (core/ops/random.cc), whose steps each take 8 bytes an element.

#include <cstdint>
#include <cstring>

#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

// SplitMix64, whose words can be read in any order.
class SplitMix {
 public:
  SplitMix(uint64_t seed, uint64_t stream)
      : start_(Mix(seed + stream * kStride)) {}

  uint64_t operator[](uint64_t i) const {
    return Mix(start_ + (i + 1) * kStride);
  }

 private:
  static constexpr uint64_t kStride = 0x9e3779b97f4a7c15;

  static uint64_t Mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t start_;
};

// T is unsigned, and as wide as the result.
template <typename T>
void DrawIntegers(const Launch& launch, const TpCall& call) {
  uint64_t seed = 0;
  std::memcpy(&seed, DataOf(*call.inputs[0]), sizeof(seed));
  const SplitMix words(seed, 4);
  const SplitMix finer_words(seed, 5);
  const auto low = static_cast<uint64_t>(call.attrs[1].i);
  const __uint128_t count = static_cast<uint64_t>(call.attrs[2].i) - low;
  auto* out = reinterpret_cast<T*>(launch.Allocate(*call.results[0]));
  const auto body = [=](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      __uint128_t steps = count * words[i];  // With 64 bits of fraction.
      if (count >> 32 != 0) steps += count * finer_words[i] >> 64;
      out[i] = static_cast<T>(low + static_cast<uint64_t>(steps >> 64));
    }
  };
  launch.For(tp_num_elements(call.results[0]), GrainFor(4), body);
}

}  // namespace

Kernel FindRandom(const KernelQuery& query) {
  if (query.op != "random.integers") return nullptr;
  switch (query.result.bits) {
    case 8:
      return DrawIntegers<uint8_t>;
    case 16:
      return DrawIntegers<uint16_t>;
    case 32:
      return DrawIntegers<uint32_t>;
    case 64:
      return DrawIntegers<uint64_t>;
    default:
      return nullptr;
  }
}

}  // namespace tp::cpu
