// Random tensors. Element i is a function of the seed and of i alone, made of
// integer ops, so every device draws the same bits and nothing has a state.

#include <cmath>
#include <numbers>

#include "core/ops/expr.h"
#include "core/ops/rules.h"
#include "core/tensor/scalar.h"

namespace tensorplug {
namespace {

// The generator is SplitMix64 (Steele, Lea and Flood, 2014), whose state is a
// counter with this stride.
constexpr uint64_t kStride = 0x9e3779b97f4a7c15;

Expr Shifted(const Scope& s, const Expr& x, int places) {
  return s.Run<"bitwise_right_shift">({x, places});
}

Expr Mix(const Scope& s, const Expr& state) {
  const auto fold = [&](const Expr& x, int places) {
    return s.Run<"bitwise_xor">({x, Shifted(s, x, places)});
  };
  const Expr x = fold(state, 30) * uint64_t{0xbf58476d1ce4e5b9};
  return fold(fold(x, 27) * uint64_t{0x94d049bb133111eb}, 31);
}

// A uint64 for each element. Each `stream` starts from its own output of the
// seed's generator, so neighbouring seeds are unrelated.
Expr Words(const Scope& s, uint64_t stream) {
  const Expr start = Mix(s, s.Cast(s.input(0), kUint64) + stream * kStride);
  const Expr counter =
      s.Run<"arange">({}, {1, CountOf(s.call.shape()) + 1, 1, kUint64});
  return Mix(s, counter * kStride + start);
}

// The top `bits` bits of each word, as a float.
Expr Draw(const Scope& s, uint64_t stream, int bits) {
  return s.Cast(Shifted(s, Words(s, stream), 64 - bits),
                s.call.dtype() == kFloat64 ? kFloat64 : kFloat32);
}

Expr Finish(const Scope& s, const Expr& values) {
  return s.Run<"reshape">({s.Narrow(values)}, {Ints(s.call.shape())});
}

// It takes no more bits than the dtype holds, so nothing rounds up to 1.
Expr Uniform(const Scope& s) {
  const DLDataType dtype = s.call.dtype();
  const int bits = dtype == kFloat64       ? 53
                   : dtype == kFloat32     ? 24
                   : dtype == tp::kFloat16 ? 11
                                           : 8;
  return Finish(s, Draw(s, 1, bits) * std::ldexp(1, -bits));
}

// Box and Muller's transform.
Expr Normal(const Scope& s) {
  constexpr double kUnit = 0x1p-53;
  const Expr tail = s.Run<"log">({(Draw(s, 2, 53) + 1) * kUnit});
  const Expr angle = Draw(s, 3, 53) * (2 * std::numbers::pi * kUnit);
  return Finish(s, s.Run<"sqrt">({tail * -2}) * s.Run<"cos">({angle}));
}

// The high 64 bits of the product, from products of 32-bit halves.
Expr HighProduct(const Scope& s, const Expr& x, uint64_t y) {
  constexpr uint64_t kLow = 0xffffffff;
  const Expr x0 = x & kLow;
  const Expr x1 = Shifted(s, x, 32);
  const Expr middle = x1 * (y & kLow) + Shifted(s, x0 * (y & kLow), 32);
  return x1 * (y >> 32) + Shifted(s, middle, 32) +
         Shifted(s, x0 * (y >> 32) + (middle & kLow), 32);
}

// The count of values times a fraction of 64 bits, or of 128 for a large count,
// so that their chances differ by less than one part in 2^32.
Expr RandomIntegers(const Scope& s) {
  const auto low = static_cast<uint64_t>(s.attr(1).i);
  const uint64_t count = static_cast<uint64_t>(s.attr(2).i) - low;
  const Expr words = Words(s, 4);
  Expr steps = HighProduct(s, words, count);
  if (count >> 32 != 0) {
    const Expr rest = words * count;
    const Expr carries = rest + HighProduct(s, Words(s, 5), count) < rest;
    steps = steps + s.Cast(carries, kUint64);
  }
  return Finish(s, steps + low);
}

Status RandomShape(Call& call) {
  TP_RETURN_IF_ERROR(CheckScalar(call, 0));
  return GivenShape(call);
}

Status RandomIntegersShape(Call& call) {
  const int64_t low = call.attrs[1].i;
  const int64_t high = call.attrs[2].i;
  if (low >= high) return Invalid("low {} is not below high {}", low, high);
  for (const int64_t bound : {low, high - 1}) {
    if (!ScalarFits(*Tensor::Scalar(kInt64, &bound), call.dtype())) {
      return Fail(TP_OUT_OF_RANGE, "{} does not hold all of [{}, {})",
                  DtypeName(call.dtype()), low, high);
    }
  }
  return RandomShape(call);
}

constexpr OpDef Random(const char* signature, const char* doc,
                       Expr (*decompose)(const Scope&), int32_t tolerance) {
  return {.signature = signature,
          .doc = doc,
          .accepts = kFloats,
          .dtype = DtypeOrFloat<1>,
          .shape = RandomShape,
          .decompose = decompose,
          .samples =
              "[] shape=[] dtype=float32; [] shape=[2, 0] "
              "dtype=float32; [] shape=[5, 13] dtype=float32",
          .tolerance = tolerance,
          .flags = TP_OP_CREATES,
          .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE,
          .cost = TP_COST_UNKNOWN};
}

constexpr OpDef kRandom[] = {
    Random(
        "random.uniform(shape: ints, seed: indices, *, dtype: dtype = None)",
        "Values uniform in [0, 1). A seed gives the same ones on every device.",
        Uniform, 0),
    Random("random.normal(shape: ints, seed: indices, *, dtype: dtype = None)",
           "Standard normal values. A seed gives the same ones on every "
           "device, up to rounding.",
           Normal, 64),
    {.signature = "random.integers(shape: ints, seed: indices, low: int, "
                  "high: int, *, dtype: dtype = None)",
     .doc = "Integers uniform in [low, high), int64 by default. A seed gives "
            "the same ones on every device.",
     .accepts = kIntegers,
     .dtype = [](Call& call) { return DtypeOr(call, 3, kInt64); },
     .shape = RandomIntegersShape,
     .decompose = RandomIntegers,
     .samples = "[] shape=[] low=0 high=2; [] shape=[2, 0] low=0 high=1; "
                "[] shape=[5, 13] low=3 high=100; "
                "[] shape=[9] low=-5 high=6917529027641081856",
     .flags = TP_OP_CREATES,
     .cost = TP_COST_UNKNOWN},
};

}  // namespace

std::span<const OpDef> RandomOps() { return kRandom; }

}  // namespace tensorplug
