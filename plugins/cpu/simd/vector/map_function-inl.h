// Turns a function on vectors into a MapLoop.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MAP_FUNCTION_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MAP_FUNCTION_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MAP_FUNCTION_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MAP_FUNCTION_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "hwy/highway.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/prefetch.h"
#include "plugins/cpu/simd/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

// kFunction takes one or two vectors of T. It returns a vector, or a Partial
// whose missed lanes come from kRest, which takes either vectors or single
// elements. So a value's result depends neither on its position nor on its
// neighbours. kRest may also be a MapLoop that agrees with kFunction and misses
// nothing, which then computes the next kStretch elements.
template <typename T, auto kFunction, auto kRest = nullptr>
class FunctionLoop {
 public:
  // One vector is a long chain of dependent steps, so kInterleaved are computed
  // together.
  template <int kInterleaved, bool kStreamed = false>
  HWY_NOINLINE static void Run(void* result, const void* const* in,
                               int64_t count) {
    constexpr int64_t kStep = kInterleaved * kLanes;
    auto* out = static_cast<T*>(result);
    const auto* a = static_cast<const T*>(in[0]);
    const auto* b = static_cast<const T*>(in[kBinary ? 1 : 0]);
    int64_t done = 0;
    while (done + kStep <= count) {
      PrefetchNext<kStep * sizeof(T)>(a + done);
      if (kBinary) PrefetchNext<kStep * sizeof(T)>(b + done);
      std::array<V, kInterleaved> y;
      MaskOf<V> missed = hn::FirstN(kTag, 0);
#pragma GCC unroll 4
      for (int i = 0; i < kInterleaved; ++i) {
        const auto found =
            Call<kFunction>(hn::LoadU(kTag, a + done + i * kLanes),
                            hn::LoadU(kTag, b + done + i * kLanes));
        if constexpr (kPartial) {
          y[i] = found.value;
          missed = i == 0 ? found.missed : hn::Or(missed, found.missed);
        } else {
          y[i] = found;
        }
      }
      if (kPartial && HWY_UNLIKELY(!hn::AllFalse(kTag, missed))) {
        const int64_t length =
            kHandsOver ? std::min(count - done, kStretch) : kStep;
        RunWithCare(out + done, a + done, b + done, length);
        done += length;
        continue;
      }
#pragma GCC unroll 4
      for (int i = 0; i < kInterleaved; ++i) {
        if constexpr (kStreamed) {
          hn::Stream(y[i], kTag, out + done + i * kLanes);
        } else {
          hn::StoreU(y[i], kTag, out + done + i * kLanes);
        }
      }
      done += kStep;
    }
    if (done < count) RunWithCare(out + done, a + done, b + done, count - done);
  }

 private:
  using V = VectorOf<T>;
  using Lanes = std::array<T, kLanesOf<T>>;
  static constexpr auto kTag = kTagOf<T>;
  static constexpr int64_t kLanes = kLanesOf<T>;
  static constexpr bool kBinary = !std::is_invocable_v<decltype(kFunction), V>;
  static constexpr bool kPartial = !std::is_null_pointer_v<decltype(kRest)>;

  static constexpr bool kHandsOver = std::is_same_v<decltype(kRest), MapLoop>;
  static constexpr int64_t kStretch = 1024;

  template <auto kCalled, typename X>
  HWY_INLINE static auto Call(X a, [[maybe_unused]] X b) {
    if constexpr (kBinary) {
      return kCalled(a, b);
    } else {
      return kCalled(a);
    }
  }

  // The last element fills the lanes beyond `count`.
  HWY_INLINE static V LoadUpTo(const T* in, int64_t count) {
    if (count >= kLanes) return hn::LoadU(kTag, in);
    Lanes lanes;
    for (int64_t i = 0; i < kLanes; ++i) lanes[i] = in[std::min(i, count - 1)];
    return hn::LoadU(kTag, lanes.data());
  }

  HWY_INLINE static V Mend(Partial<V> found, V a, V b) {
    if (hn::AllFalse(kTag, found.missed)) return found.value;
    if constexpr (std::is_invocable_v<decltype(kRest), T> ||
                  std::is_invocable_v<decltype(kRest), T, T>) {
      std::array<Lanes, 4> lanes;
      auto& [first, second, missed, result] = lanes;
      hn::StoreU(a, kTag, first.data());
      hn::StoreU(b, kTag, second.data());
      hn::StoreU(hn::IfThenElseZero(found.missed, Splat<V>(1)), kTag,
                 missed.data());
      hn::StoreU(found.value, kTag, result.data());
      for (int64_t i = 0; i < kLanes; ++i) {
        if (missed[i] != 0) result[i] = Call<kRest>(first[i], second[i]);
      }
      return hn::LoadU(kTag, result.data());
    } else {
      return hn::IfThenElse(found.missed, Call<kRest>(a, b), found.value);
    }
  }

  static void RunWithCare(T* out, const T* a, const T* b, int64_t count)
    requires(kHandsOver)
  {
    const std::array<const void*, 2> in = {a, b};
    kRest(out, in.data(), count);
  }

  // Takes any count, and mends the lanes that kFunction misses.
  HWY_NOINLINE static void RunWithCare(T* out, const T* a, const T* b,
                                       int64_t count)
    requires(!kHandsOver)
  {
    for (; count > 0;
         count -= kLanes, a += kLanes, b += kLanes, out += kLanes) {
      const V first = LoadUpTo(a, count);
      const V second = kBinary ? LoadUpTo(b, count) : first;
      V y;
      if constexpr (kPartial) {
        y = Mend(Call<kFunction>(first, second), first, second);
      } else {
        y = Call<kFunction>(first, second);
      }
      Lanes lanes;
      hn::StoreU(y, kTag, count >= kLanes ? out : lanes.data());
      if (count < kLanes) std::memcpy(out, lanes.data(), count * sizeof(T));
    }
  }
};

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
