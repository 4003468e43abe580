// Random numbers, in one pass. They are the same as those of the ops'
// decompositions (core/ops/random.cc), whose steps each take 8 bytes an
// element.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>

#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/simd/split_mix.h"

namespace tp::cpu {
namespace {

uint64_t SeedOf(const TpCall& call) {
  uint64_t seed = 0;
  std::memcpy(&seed, DataOf(*call.inputs[0]), sizeof(seed));
  return seed;
}

// T is the compute dtype.
template <typename T>
class DrawFloats {
 public:
  explicit DrawFloats(const KernelQuery& query)
      : is_normal_(query.op == "random.normal"),
        bits_(query.result == kFloat16    ? 11
              : query.result == kBfloat16 ? 8
                                          : std::numeric_limits<T>::digits),
        draw_(query.loops.map.Find("draw", kDtypeOf<T>)),
        log_(query.loops.map.Find("log", kDtypeOf<T>)),
        sqrt_(query.loops.map.Find("sqrt", kDtypeOf<T>)),
        cos_(query.loops.map.Find("cos", kDtypeOf<T>)),
        narrow_(query.loops.Narrow(query.result)) {}

  void operator()(const Launch& launch, const TpCall& call) const {
    TpTensor& result = *call.results[0];
    std::byte* out = launch.Allocate(result);
    const uint64_t seed = SeedOf(call);
    const auto body = [&](int64_t first, int64_t end) {
      Run wide;
      for (; first < end; first += kRun) {
        const int64_t count = std::min(kRun, end - first);
        void* own = out + first * SizeOf(result.dtype);
        T* values = narrow_ != nullptr ? wide.data() : static_cast<T*>(own);
        if (is_normal_) {
          Normal(values, seed, first, count);
        } else {
          const Draw draw = {{seed, 1}, first, bits_, 0, std::ldexp(1, -bits_)};
          Map(draw_, values, &draw, count);
        }
        if (narrow_ != nullptr) Map(narrow_, own, values, count);
      }
    };
    launch.For(tp_num_elements(&result), GrainFor(4), body);
  }

 private:
  static constexpr int64_t kRun = kTileBytes / sizeof(T);
  using Run = std::array<T, kRun>;

  static void Map(MapLoop loop, void* out, const void* in, int64_t count) {
    loop(out, &in, count);
  }

  // Box and Muller's transform.
  void Normal(T* out, uint64_t seed, int64_t first, int64_t count) const {
    constexpr double kUnit = 0x1p-53;
    const Draw tail = {{seed, 2}, first, 53, 1, kUnit};
    const Draw angle = {{seed, 3}, first, 53, 0, 2 * std::numbers::pi * kUnit};
    Run radius;
    Map(draw_, radius.data(), &tail, count);
    Map(log_, radius.data(), radius.data(), count);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) radius[i] *= -2;
    Map(sqrt_, radius.data(), radius.data(), count);
    Map(draw_, out, &angle, count);
    Map(cos_, out, out, count);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] *= radius[i];
  }

  bool is_normal_;
  int bits_;  // Of a uniform value.
  MapLoop draw_;
  MapLoop log_;
  MapLoop sqrt_;
  MapLoop cos_;
  MapLoop narrow_;
};

// T is unsigned, and as wide as the result.
template <typename T>
void DrawIntegers(const Launch& launch, const TpCall& call) {
  const uint64_t seed = SeedOf(call);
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
  if (query.op == "random.uniform" || query.op == "random.normal") {
    const DLDataType dtype = ComputeDtype(query.result);
    // Scalar code leaves them to the decomposition, which is the reference.
    if (query.loops.map.Find("draw", dtype) == nullptr) return nullptr;
    if (dtype == kFloat32) return DrawFloats<float>(query);
    return DrawFloats<double>(query);
  }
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
