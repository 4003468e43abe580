// Random tensors. Element i is a function of the seed and of i alone, made of
// integer ops, so every device draws the same bits and nothing has a state.

#include <cmath>
#include <numbers>

#include "core/ops/expr.h"
#include "core/ops/rules.h"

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

// The top `bits` bits of a word for each element. Each `stream` starts from its
// own output of the seed's generator, so neighbouring seeds are unrelated.
Expr Draw(const Scope& s, uint64_t stream, int bits) {
  int64_t count = 1;
  for (const int64_t dim : s.call.shape()) count *= dim;
  const Expr start = Mix(s, s.Cast(s.input(0), kUint64) + stream * kStride);
  const Expr counter = s.Run<"arange">({}, {1, count + 1, 1, kUint64});
  const Expr words = Shifted(s, Mix(s, counter * kStride + start), 64 - bits);
  return s.Cast(words, s.call.dtype() == kFloat64 ? kFloat64 : kFloat32);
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

constexpr OpDef Random(const char* signature, const char* doc,
                       Expr (*decompose)(const Scope&), int32_t tolerance) {
  return {.signature = signature,
          .doc = doc,
          .accepts = kFloats,
          .dtype = DtypeOrFloat<1>,
          .shape =
              [](Call& call) {
                TP_RETURN_IF_ERROR(CheckScalar(call, 0));
                return GivenShape(call);
              },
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
};

}  // namespace

std::span<const OpDef> RandomOps() { return kRandom; }

}  // namespace tensorplug
