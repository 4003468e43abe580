// Random tensors. Element i is a function of the seed and of i alone, made of
// integer ops, so every device draws the same bits and nothing has a state.

#include <cmath>
#include <numbers>

#include "core/device/registry.h"
#include "core/ops/random_words.h"
#include "core/ops/rules.h"
#include "core/tensor/scalar.h"

namespace tensorplug {
namespace {

// The generator is SplitMix64 (Steele, Lea and Flood, 2014), whose state is a
// counter with this stride.
constexpr uint64_t kStride = 0x9e3779b97f4a7c15;

template <typename Words>
Words Mix(const Words& state) {
  const Words x = state.Folded(30) * 0xbf58476d1ce4e5b9;
  return (x.Folded(27) * 0x94d049bb133111eb).Folded(31);
}

// A word for each element. Each `stream` starts from its own output of the
// seed's generator, so neighbouring seeds are unrelated.
template <typename Words>
Words Generate(const Scope& s, uint64_t stream) {
  const Words start = Mix(Words::OfSeed(s, s.input(0)) + stream * kStride);
  return Mix(Words::Counting(s, CountOf(s.call.shape())) * kStride + start);
}

bool HasWholeWords(const Scope& s) {
  return s.device->Holds(kInt64) && s.device->Holds(kUint64);
}

// The top `bits` bits of each word, as a float.
Expr Draw(const Scope& s, uint64_t stream, int bits) {
  const DLDataType dtype = s.call.dtype() == kFloat64 ? kFloat64 : kFloat32;
  return HasWholeWords(s) ? Generate<WholeWords>(s, stream).Top(bits, dtype)
                          : Generate<SplitWords>(s, stream).Top(bits, dtype);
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

// The count of values times a fraction of 64 bits, or of 128 for a large count,
// so that their chances differ by less than one part in 2^32.
Expr RandomIntegers(const Scope& s) {
  const auto low = static_cast<uint64_t>(s.attr(1).i);
  const uint64_t count = static_cast<uint64_t>(s.attr(2).i) - low;
  if (!HasWholeWords(s)) {
    if (count > uint64_t{1} << 32) return Declined();
    const Expr steps = Generate<SplitWords>(s, 4).HighProduct(count);
    if (s.call.dtype().bits < 64) return Finish(s, steps + LowHalf(low));
    return Finish(s, (s.Narrow(steps) & int64_t{0xffffffff}) + s.attr(1).i);
  }
  const auto words = Generate<WholeWords>(s, 4);
  Expr steps = words.HighProduct(count);
  if (count >> 32 != 0) {
    const Expr rest = (words * count).words;
    const Expr more = Generate<WholeWords>(s, 5).HighProduct(count);
    steps = steps + s.Cast(rest + more < rest, kUint64);
  }
  return Finish(s, steps + low);
}

Expr WithSeed(const Scope& s, const Expr& seed) {
  return s.RunAll(*s.call.op, {&seed, 1}, s.call.attrs)[0];
}

// For a seed that would lose bits on its way to a device without int64.
Expr WithSeedInHalves(const Scope& s) {
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  Expr seed = s.input(0);
  if (seed.device() != nullptr) seed = s.Run<"transfer">({seed}, {}, cpu);
  seed = s.Run<"reshape">({s.Run<"astype">({seed}, {kUint64}, cpu)}, {1}, cpu);
  seed = s.Run<"bitcast">({seed}, {kInt32}, cpu);
  return WithSeed(s, s.Run<"transfer">({seed}));
}

Expr WithWholeSeed(const Scope& s) {
  const Expr whole = s.Run<"bitcast">({s.input(0)}, {kInt64});
  return WithSeed(s, s.Run<"reshape">({whole}, {Ints()}));
}

// Only the kernels of a device without int64 see a seed in halves.
Status RandomShape(Call& call) {
  const Tensor& seed = call.input(0);
  const bool is_narrow = call.device->Narrowed(kInt64) == kInt32;
  if (seed.dtype == kInt32 && seed.rank == 1 && seed.shape[0] == 2) {
    if (!is_narrow) call.rewrite = WithWholeSeed;
    return GivenShape(call);
  }
  TP_RETURN_IF_ERROR(CheckScalar(call, 0));
  const bool fits = seed.is_scalar()
                        ? ScalarFits(seed, kInt32)
                        : seed.dtype.bits < 32 || seed.dtype == kInt32;
  if (is_narrow && !fits) call.rewrite = WithSeedInHalves;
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
          .samples = "[] shape=[]; [] shape=[2, 0]; [] shape=[5, 13]",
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
