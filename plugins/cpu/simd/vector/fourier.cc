// The loops of Fourier transforms: pocketfft's, on vectors with a signal in
// each lane. Highway compiles this file once for each instruction set, by
// including it again.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "plugins/cpu/simd/fourier_loops.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/vector/targets.h"

// Those with vectors of more than 128 bits.
#define TP_WIDE_TARGETS (HWY_AVX2 | HWY_AVX3 | HWY_AVX3_DL)

// The threads are the device's, and pocketfft's cache of plans would need a
// lock.
#define POCKETFFT_NO_MULTITHREADING
#define POCKETFFT_CACHE_SIZE 0
// Otherwise it calls aligned_alloc with sizes that C11 and ASan forbid.
#define _LIBCPP_HAS_NO_ALIGNED_ALLOCATION
#if __has_include(<pocketfft_hdronly.h>)
#define TP_POCKETFFT <pocketfft_hdronly.h>
#else
// Debian's only copy.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it names a header.
#define TP_POCKETFFT <gemmi/third_party/pocketfft_hdronly.h>
#endif
// The standard headers that it includes must not get an instruction set.
#include TP_POCKETFFT

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/fourier.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

// Where GCC vectorises a product of complex numbers, it fuses multiplications
// and additions despite -ffp-contract. A signal would then get other bits alone
// than in a batch. HWY_AFTER_NAMESPACE undoes this.
#if HWY_COMPILER_GCC_ACTUAL && HWY_TARGET & TP_WIDE_TARGETS
#pragma GCC optimize("no-tree-vectorize", "fp-contract=off")
#endif

// Each instruction set has a copy of its own.
#undef POCKETFFT_HDRONLY_H
#include TP_POCKETFFT

namespace {

template <typename T, int kLanes>
struct LanesOf {
  using Type [[gnu::vector_size(kLanes * sizeof(T))]] = T;
};
template <typename T>
struct LanesOf<T, 1> {
  using Type = T;
};

template <typename T, int kLanes>
class Transforms {
 public:
  static FourierLoops::Plan Plan(const Fourier& transform) {
    const auto bind = [&](const auto& plan) -> FourierLoops::Plan {
      return [=](std::byte* panel) {
        Run(*plan, transform, reinterpret_cast<V*>(panel));
      };
    };
    return transform.real ? bind(std::make_shared<RealPlan>(transform.n))
                          : bind(std::make_shared<ComplexPlan>(transform.n));
  }

 private:
  using V = typename LanesOf<T, kLanes>::Type;
  using ComplexPlan = pocketfft::detail::pocketfft_c<T>;
  using RealPlan = pocketfft::detail::pocketfft_r<T>;

  static void Run(const ComplexPlan& plan, const Fourier& f, V* panel) {
    Separate(panel, f.n);
    plan.exec(reinterpret_cast<pocketfft::detail::cmplx<V>*>(panel),
              static_cast<T>(f.scale), f.forward);
    Interleave(panel, f.n);
  }

  // pocketfft leaves out the imaginary parts that are always zero: the first,
  // and the last if n is even.
  static void Run(const RealPlan& plan, const Fourier& f, V* panel) {
    if (!f.forward) {
      Separate(panel, f.n / 2 + 1);
      panel[1] = panel[0];
    }
    plan.exec(panel + 1, static_cast<T>(f.scale), f.forward);
    if (!f.forward) return;
    panel[0] = panel[1];
    panel[1] = V{};
    if (f.n % 2 == 0) panel[f.n + 1] = V{};
    Interleave(panel, f.n / 2 + 1);
  }

  // Turns each row of complex numbers into a vector of the real parts and one
  // of the imaginary parts.
  static void Separate(V* panel, int64_t rows) {
    Shuffle<true>(panel, rows, std::make_index_sequence<kLanes>());
  }
  static void Interleave(V* panel, int64_t rows) {
    Shuffle<false>(panel, rows, std::make_index_sequence<kLanes>());
  }

  template <bool kSeparates, size_t... kLane>
  static void Shuffle(V* panel, int64_t rows, std::index_sequence<kLane...>) {
    if constexpr (kLanes > 1) {
      for (V* row = panel; row < panel + 2 * rows; row += 2) {
        const V a = row[0];
        const V b = row[1];
        row[0] = __builtin_shufflevector(a, b, Source(kSeparates, kLane)...);
        row[1] = __builtin_shufflevector(a, b,
                                         Source(kSeparates, kLanes + kLane)...);
      }
    }
  }
  static constexpr int Source(bool separates, int i) {
    return separates ? i % kLanes * 2 + i / kLanes : i % 2 * kLanes + i / 2;
  }
};

template <typename T, int kBytes>
constexpr FourierLoops kFourierLoops = {
    kBytes / sizeof(T), Transforms<T, kBytes / sizeof(T)>::Plan};

}  // namespace

#if HWY_TARGET & TP_VECTOR_TARGETS
void InstallFourier([[maybe_unused]] Loops& loops) {
#if HWY_TARGET & TP_WIDE_TARGETS
  constexpr int kBytes = HWY_LANES(uint8_t);
  loops.fourier.Set("fft", kFloat32, &kFourierLoops<float, kBytes>);
  loops.fourier.Set("fft", kDtypeOf<double>, &kFourierLoops<double, kBytes>);
#endif
}
#endif

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE

// Highway compiles this part last, for the instruction set that every processor
// has.
namespace tp::cpu {

const FourierLoops& SingleFourierLoops(DLDataType dtype) {
  return dtype == kFloat32 ? HWY_NAMESPACE::kFourierLoops<float, 4>
                           : HWY_NAMESPACE::kFourierLoops<double, 8>;
}

const FourierLoops& NarrowFourierLoops(DLDataType dtype) {
  return dtype == kFloat32 ? HWY_NAMESPACE::kFourierLoops<float, 16>
                           : HWY_NAMESPACE::kFourierLoops<double, 16>;
}

}  // namespace tp::cpu

#endif  // HWY_ONCE
