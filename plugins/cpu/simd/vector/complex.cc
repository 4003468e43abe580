// The vector loops of arithmetic on complex numbers. T is the type of a part.
// Highway compiles this file once for each instruction set, by including it
// again.

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/scalar/complex_loops.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/complex.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

// Unlike std::complex, the compiler splits this type into its two numbers, and
// so can vectorise loops over it.
template <typename T>
struct Parts {
  T real;
  T imag;
};

template <typename T>
HWY_INLINE Parts<T> PartsAt(const void* run, int64_t i) {
  return {static_cast<const T*>(run)[2 * i],
          static_cast<const T*>(run)[2 * i + 1]};
}

// For a function that treats each part alone.
template <auto& F, typename T>
void MapParts(void* out, const void* const* in, int64_t count) {
  Map<F, T>(out, in, 2 * count);
}

// For a function of both parts that gives a real number or a bool.
template <auto& F, typename T>
void MapToReal(void* out, const void* const* in, int64_t count) {
  const void* run = in[0];
  auto* result = static_cast<decltype(F(Parts<T>()))*>(out);
  for (int64_t i = 0; i < count; ++i) result[i] = F(PartsAt<T>(run, i));
}

// Sets element i of `out` to make(i).
template <typename T, typename Make>
HWY_INLINE void WriteEach(void* out, int64_t count, const Make& make) {
  for (int64_t i = 0; i < count; ++i) {
    const Parts<T> z = make(i);
    static_cast<T*>(out)[2 * i] = z.real;
    static_cast<T*>(out)[2 * i + 1] = z.imag;
  }
}

template <typename T>
void Join(void* out, const void* const* in, int64_t count) {
  const auto* real = static_cast<const T*>(in[0]);
  const auto* imag = static_cast<const T*>(in[1]);
  WriteEach<T>(out, count,
               [&](int64_t i) { return Parts<T>{real[i], imag[i]}; });
}

template <typename T>
void FromReal(void* out, const void* const* in, int64_t count) {
  const auto* real = static_cast<const T*>(in[0]);
  WriteEach<T>(out, count, [&](int64_t i) { return Parts<T>{real[i], 0}; });
}

template <typename T>
void Conjugate(void* out, const void* const* in, int64_t count) {
  const void* run = in[0];
  WriteEach<T>(out, count, [&](int64_t i) {
    const Parts<T> z = PartsAt<T>(run, i);
    return Parts<T>{z.real, -z.imag};
  });
}

// kFormula is right unless it gives a NaN, as it may for an infinite operand.
// Those elements are computed again by the scalar loop kCareful.
template <MapLoop kFormula, MapLoop CarefulLoops::* kCareful, typename T>
void MapWithFormula(void* out, const void* const* in, int64_t count) {
  using Complex = std::complex<T>;
  const CarefulLoops& careful =
      sizeof(T) == 4 ? kCarefulSingle : kCarefulDouble;
  for (int64_t done = 0; done < count; done += kBlockLength) {
    const int64_t length = std::min(kBlockLength, count - done);
    const Complex* a = static_cast<const Complex*>(in[0]) + done;
    const Complex* b = static_cast<const Complex*>(in[1]) + done;
    std::array<T, 2 * kBlockLength> parts;
    const std::array<const void*, 2> block = {a, b};
    kFormula(parts.data(), block.data(), length);
    decltype(BitsOf(T())) nans = 0;
    for (int64_t i = 0; i < 2 * length; ++i) nans |= IsNan(parts[i]) ? -1 : 0;
    for (int64_t i = 0; nans != 0 && i < length; ++i) {
      if (!std::isunordered(parts[2 * i], parts[2 * i + 1])) continue;
      const std::array<const void*, 2> pair = {a + i, b + i};
      (careful.*kCareful)(&parts[2 * i], pair.data(), 1);
    }
    std::copy_n(parts.begin(), 2 * length, static_cast<T*>(out) + 2 * done);
  }
}

// From a plain loop, GCC 12 makes fused products although it is told not to.
// A number times its conjugate would then not be real.
template <typename T>
void ProductFormula(void* out, const void* const* in, int64_t count) {
  const auto* a = static_cast<const T*>(in[0]);
  const auto* b = static_cast<const T*>(in[1]);
  const auto multiply = [=](auto tag, int64_t i) HWY_ATTR {
    const auto x = hn::LoadU(tag, a + i);
    const auto y = hn::LoadU(tag, b + i);
    const auto sign = hn::OddEven(hn::Zero(tag), hn::SignBit(tag));
    const auto crossed = hn::DupOdd(x) * hn::Reverse2(tag, y);
    hn::StoreU(hn::DupEven(x) * y + (crossed ^ sign), tag,
               static_cast<T*>(out) + i);
  };
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  int64_t i = 0;
  for (; i + kLanes <= 2 * count; i += kLanes) multiply(kTag, i);
  for (; i < 2 * count; i += 2) multiply(hn::CappedTag<T, 2>(), i);
}

// Of complex64, whose products neither round nor overflow in float64. As in the
// scalar loop, a zero takes its sign from the divisor's larger part.
void QuotientFormula(void* out, const void* const* in, int64_t count) {
  const void* dividends = in[0];
  const void* divisors = in[1];
  WriteEach<float>(out, count, [&](int64_t i) {
    const auto [a, b] = PartsAt<float>(dividends, i);
    const auto [real, imag] = PartsAt<float>(divisors, i);
    const double sign =
        std::copysign(1.0F, std::abs(real) < std::abs(imag) ? imag : real);
    const double c = sign * real;
    const double d = sign * imag;
    const double divisor = imag == 0 ? real : c * real + d * imag;
    return Parts<float>{
        static_cast<float>((imag == 0 ? a : a * c + b * d) / divisor),
        static_cast<float>((imag == 0 ? b : b * c - a * d) / divisor)};
  });
}

// Computes only the squares of finite numbers other than zero. For any other
// power it gives a NaN, which MapWithFormula leaves to the scalar loop.
template <typename T>
void PowerFormula(void* out, const void* const* in, int64_t count) {
  const void* bases = in[0];
  const void* exponents = in[1];
  WriteEach<T>(out, count, [&](int64_t i) {
    const Parts<T> base = PartsAt<T>(bases, i);
    const Parts<T> exponent = PartsAt<T>(exponents, i);
    const double a = base.real;
    const double b = base.imag;
    const double size = std::abs(a) + std::abs(b);
    const bool squares = (exponent.real == 2) & (exponent.imag == 0) &
                         (size > 0) & (size < kInfinity);
    return Parts<T>{squares ? static_cast<T>(a * a - b * b)
                            : std::numeric_limits<T>::quiet_NaN(),
                    static_cast<T>(2 * (a * b))};
  });
}

// Longer runs are halved, so that rounding errors grow with the logarithm of
// the count.
template <typename T>
std::complex<T> Sum(const T* parts, int64_t count) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  if (count > 32 * kLanes) {
    const int64_t half = count / 2 / kLanes * kLanes;
    const std::complex<T> first = Sum(parts, half);
    return first + Sum(parts + 2 * half, count - half);
  }
  auto even = hn::Set(kTag, -T{0});
  auto odd = even;
  for (; count >= kLanes; count -= kLanes, parts += 2 * kLanes) {
    even += hn::LoadU(kTag, parts);
    odd += hn::LoadU(kTag, parts + kLanes);
  }
  std::array<T, kLanes> lanes;
  hn::StoreU(even + odd, kTag, lanes.data());
  std::complex<T> sum(lanes[0], lanes[1]);
  for (int64_t i = 2; i < kLanes; i += 2)
    sum += std::complex(lanes[i], lanes[i + 1]);
  for (; count > 0; --count, parts += 2)
    sum += std::complex(parts[0], parts[1]);
  return sum;
}

template <typename T>
void FoldSum(void* out, const void* in, int64_t count) {
  *static_cast<std::complex<T>*>(out) = Sum(static_cast<const T*>(in), count);
}

constexpr auto kRealPart = [](auto z) { return z.real; };
constexpr auto kImaginaryPart = [](auto z) { return z.imag; };
constexpr auto kHasNonzeroPart = [](auto z) -> bool {
  return std::abs(z.real) + std::abs(z.imag) != 0;
};
constexpr auto kHasNanPart = [](auto z) {
  return IsNan(std::abs(z.real) + std::abs(z.imag));
};

template <typename T>
void SetComplex(Loops& loops, DLDataType dtype) {
  loops.map.Set("add", dtype, MapParts<kAdd, T>);
  loops.map.Set("subtract", dtype, MapParts<kSubtract, T>);
  loops.map.Set("negative", dtype, MapParts<kNegative, T>);
  loops.map.Set("round", dtype, MapParts<kRound, T>);
  loops.map.Set("multiply", dtype,
                MapWithFormula<ProductFormula<T>, &CarefulLoops::multiply, T>);
  loops.map.Set("pow", dtype,
                MapWithFormula<PowerFormula<T>, &CarefulLoops::pow, T>);
  loops.map.Set("conj", dtype, Conjugate<T>);
  loops.map.Set("real", dtype, MapToReal<kRealPart, T>);
  loops.map.Set("imag", dtype, MapToReal<kImaginaryPart, T>);
  loops.map.Set("isnan", dtype, MapToReal<kHasNanPart, T>);
  loops.map.Set(CastTo(kDtypeOf<bool>), dtype, MapToReal<kHasNonzeroPart, T>);
  loops.map.Set(CastTo(dtype), kDtypeOf<T>, FromReal<T>);
  loops.map.Set("complex", kDtypeOf<T>, Join<T>);
  loops.fold.Set("add", dtype, FoldSum<T>);
}

}  // namespace

void InstallComplex(Loops& loops) {
  SetComplex<float>(loops, kComplex64);
  SetComplex<double>(loops, kComplex128);
  loops.map.Set("divide", kComplex64,
                MapWithFormula<QuotientFormula, &CarefulLoops::divide, float>);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
