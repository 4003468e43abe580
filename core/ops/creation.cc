// Ops that make new tensors.

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/device/registry.h"
#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

Status DtypeOrFill(Call& call) {
  TP_RETURN_IF_ERROR(Promoted(call));
  return DtypeOr(call, 1, call.dtype());
}

Status DtypeOrLike(Call& call) {
  TP_RETURN_IF_ERROR(DtypeOr(call, 0, call.input(0).dtype));
  call.operands = call.input(0).dtype;
  return OkStatus();
}

Expr Filled(const Scope& s, const Expr& value) {
  return s.Fresh(s.Run<"broadcast_to">({value}, {Ints(s.call.shape())}));
}

template <int kValue>
Expr Constant(const Scope& s) {
  if (!IsKnown(s.call.shape())) return Declined();
  return s.Run<"full">({kValue}, {Ints(s.call.shape()), s.call.dtype()});
}

double AsFloat(const TpAttr& number) {
  return number.kind == TP_INT ? static_cast<double>(number.i) : number.f;
}

// Canonical: start, stop and step are all TP_INT or all TP_FLOAT.
Status ArangeDtype(Call& call) {
  const std::span<TpAttr> range(call.attrs.data(), 3);
  if (range[1].kind == TP_NONE) range[1] = std::exchange(range[0], Attr(0));
  const auto is_int = [](const TpAttr& x) { return x.kind == TP_INT; };
  if (std::all_of(range.begin(), range.end(), is_int)) {
    return DtypeOr(call, 3, kInt64);
  }
  for (TpAttr& number : range) number = Attr(AsFloat(number));
  return DtypeOrFloat<3>(call);
}

Status ArangeShape(Call& call) {
  const TpAttr& start = call.attrs[0];
  const TpAttr& stop = call.attrs[1];
  const TpAttr& step = call.attrs[2];
  if (AsFloat(step) == 0) return Invalid("step must not be 0");
  // A long double holds every int64 and their differences.
  const long double steps =
      step.kind == TP_INT
          ? (static_cast<long double>(stop.i) - start.i) / step.i
          : (stop.f - start.f) / step.f;
  if (std::isnan(steps)) return Invalid("start, stop and step give no length");
  if (steps >= std::numeric_limits<int64_t>::max()) {
    return Fail(TP_RESOURCE_EXHAUSTED, "the range has more than 2^63 elements");
  }
  call.shape() = {steps > 0 ? static_cast<int64_t>(std::ceil(steps)) : 0};
  return OkStatus();
}

Expr LinspaceFromHost(const Scope& s) {
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  return s.Run<"transfer">({s.Run<"linspace">(
      {}, {s.attr(0), s.attr(1), s.attr(2), s.attr(3), s.attr(4)}, cpu)});
}

// Computing integers in float32 would round some of them differently. So for a
// device without float64, the CPU computes them and they are uploaded.
Status LinspaceDtype(Call& call) {
  TP_RETURN_IF_ERROR(DtypeOrFloat<3>(call));
  if (CategoryOf(call.dtype()) == kIntegers && !call.device->Holds(kFloat64)) {
    call.rewrite = LinspaceFromHost;
  }
  return OkStatus();
}

Expr Linspace(const Scope& s) {
  const double start = s.attr(0).f;
  const double stop = s.attr(1).f;
  const int64_t last = s.attr(2).i - s.attr(4).i;
  const Expr i = s.Iota(s.attr(2).i, s.call.device->default_float());
  Expr y =
      i * ((stop - start) / static_cast<double>(std::max<int64_t>(last, 1)));
  y = y + start;
  if (s.attr(4).i != 0 && last > 0) {
    y = s.Run<"where">({s.Run<"equal">({i, last}), stop, y});
  }
  const bool integers = CategoryOf(s.call.dtype()) == kIntegers;
  return s.Narrow(integers ? s.Run<"floor">({y}) : y);
}

// Compares column - row with `k`, over the last two axes of the result.
template <OpName Comparison>
Expr Diagonals(const Scope& s, const Attr& k) {
  const Ints plane = Ints(s.call.shape()).last(2);
  const Expr rows = s.Run<"expand_dims">({s.Iota(plane[0], kInt64)}, {1});
  return s.Run<Comparison>({s.Iota(plane[1], kInt64) - rows, k.i});
}

Expr Eye(const Scope& s) { return s.Narrow(Diagonals<"equal">(s, s.attr(2))); }

template <OpName Comparison>
Expr Masked(const Scope& s) {
  return s.Where(Diagonals<Comparison>(s, s.attr(0)), s.input(0), false);
}

template <OpName Comparison>
constexpr OpDef Triangle(const char* signature, const char* doc) {
  return {.signature = signature,
          .doc = doc,
          .shape =
              [](Call& call) {
                TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(0), 2));
                return SameShape(call);
              },
          .axes = AllButLast<2>,
          .decompose = UnlessEmpty<Masked<Comparison>>,
          .derivative = kSelfAdjoint,
          .samples = "[3, 4]; [2, 4, 3] k=-1; [0, 2] k=1; [258, 257]"};
}

template <int kValue>
constexpr OpDef Uniform(const char* signature, const char* doc,
                        uint32_t traits = 0) {
  return {.signature = signature,
          .doc = doc,
          .dtype = DtypeOrFloat<1>,
          .shape = GivenShape,
          .decompose = Constant<kValue>,
          .samples = "shape=[]; shape=[3, 5]; shape=[2, 0]; shape=[65537]",
          .flags = TP_OP_CREATES,
          .traits = traits,
          .cost = TP_COST_SHAPE};
}

template <int kValue>
constexpr OpDef UniformLike(const char* signature, const char* doc,
                            uint32_t traits = 0) {
  return {.signature = signature,
          .doc = doc,
          .dtype = DtypeOrLike,
          .shape_only = 0b1,
          .decompose = Constant<kValue>,
          .derivative = kZeroDerivative,
          .samples = "[]; [3, 5]; [2, 0]; [4] dtype=int32; [65537]",
          .flags = TP_OP_CREATES,
          .traits = traits};
}

constexpr OpDef kCreation[] = {
    Uniform<0>("empty(shape: ints, *, dtype: dtype = None)",
               "A tensor whose values are unspecified.", TP_TRAIT_UNSPECIFIED),
    Uniform<0>("zeros(shape: ints, *, dtype: dtype = None)",
               "A tensor of zeros."),
    Uniform<1>("ones(shape: ints, *, dtype: dtype = None)",
               "A tensor of ones."),
    {.signature = "full(shape: ints, fill_value, *, dtype: dtype = None)",
     .doc = "A tensor in which every element is fill_value.",
     .dtype = DtypeOrFill,
     .shape =
         [](Call& call) {
           TP_RETURN_IF_ERROR(CheckScalar(call, 0));
           return GivenShape(call);
         },
     .decompose = [](const Scope& s) { return Filled(s, s.input(0)); },
     .derivative = kPassThrough,
     .samples = "[] shape=[]; [] shape=[3, 5]; [] shape=[0]; [] shape=[65537]",
     .flags = TP_OP_CREATES,
     .cost = TP_COST_SHAPE},
    UniformLike<0>("empty_like(x, /, *, dtype: dtype = None)",
                   "Unspecified values in the shape of x.",
                   TP_TRAIT_UNSPECIFIED),
    UniformLike<0>("zeros_like(x, /, *, dtype: dtype = None)",
                   "Zeros in the shape of x."),
    UniformLike<1>("ones_like(x, /, *, dtype: dtype = None)",
                   "Ones in the shape of x."),
    {.signature = "full_like(x, /, fill_value, *, dtype: dtype = None)",
     .doc = "fill_value in the shape of x.",
     .dtype = [](Call& call) { return DtypeOr(call, 0, call.input(0).dtype); },
     .shape =
         [](Call& call) {
           TP_RETURN_IF_ERROR(CheckScalar(call, 1));
           return SameShape(call);
         },
     .axes = AlignedAxes,
     .shape_only = 0b01,
     .decompose = [](const Scope& s) { return Filled(s, s.input(1)); },
     .derivative = kPassThrough,
     .samples = "[] []; [3, 5] []; [2, 0] []; [65537] []",
     .flags = TP_OP_CREATES},
    {.signature = "arange(start: number, /, stop: number = None, "
                  "step: number = 1, *, dtype: dtype = None)",
     .doc = "start + i * step, up to but not including stop. Given alone, "
            "start is the stop.",
     .accepts = kNumbers,
     .dtype = ArangeDtype,
     .shape = ArangeShape,
     .samples = "start=5; start=3 stop=3; start=9 stop=2 step=-3; "
                "start=0.5 stop=4 step=0.75; start=65537 dtype=int32",
     .tolerance = 1,
     .flags = TP_OP_CREATES,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE,
     .cost = TP_COST_UNKNOWN},
    {.signature = "linspace(start: float, stop: float, /, num: int, *, "
                  "dtype: dtype = None, endpoint: bool = True)",
     .doc = "num evenly spaced values from start to stop.",
     .accepts = kNumbers,
     .dtype = LinspaceDtype,
     .shape =
         [](Call& call) {
           call.shape() = {call.attrs[2].i};
           return CheckDims(call.shape());
         },
     .decompose = Linspace,
     .samples = "start=1 stop=9 num=5; start=0 stop=8 num=4 endpoint=False; "
                "start=2 stop=3 num=1; start=0 stop=1 num=0",
     .tolerance = 2,
     .flags = TP_OP_CREATES,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE,
     .cost = TP_COST_UNKNOWN},
    {.signature = "eye(n_rows: int, n_cols: int = None, /, *, k: int = 0, "
                  "dtype: dtype = None)",
     .doc = "A matrix with ones on diagonal k and zeros elsewhere.",
     .dtype = DtypeOrFloat<3>,
     .shape =
         [](Call& call) {
           if (call.attrs[1].kind == TP_NONE) call.attrs[1] = call.attrs[0];
           call.shape() = {call.attrs[0].i, call.attrs[1].i};
           return CheckDims(call.shape());
         },
     .decompose = UnlessEmpty<Eye>,
     .samples = "n_rows=3; n_rows=2 n_cols=5 k=1; n_rows=0",
     .flags = TP_OP_CREATES,
     .cost = TP_COST_UNKNOWN},
    Triangle<"less_equal">("tril(x, /, *, k: int = 0)",
                           "x with zeros above diagonal k of each matrix."),
    Triangle<"greater_equal">("triu(x, /, *, k: int = 0)",
                              "x with zeros below diagonal k of each matrix."),
};

}  // namespace

std::span<const OpDef> CreationOps() { return kCreation; }

}  // namespace tensorplug
