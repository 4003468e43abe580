// Ops across the components of a composite device. A plain device counts as a
// single component, so that one program serves both.
//
// The last attribute of each is the level. The rows that end in `_like` are the
// transposes of the others, for parts of any sizes.

#include <bit>
#include <string_view>
#include <vector>

#include "core/device/mesh.h"
#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

int64_t LevelOf(const Call& call) {
  return call.attrs.back().kind == TP_NONE ? kAllLevels : call.attrs.back().i;
}

enum class Members { kAgree, kDiffer };

// Checks the level, and says how the results vary. Canonical: the level is
// counted from the outside, and is None on a plain device.
Status Across(Call& call, Members members) {
  const Device& device = *call.device;
  TpAttr& level = call.attrs.back();
  uint32_t bits = LevelBits(device);
  if (bits == 0) level = Attr();
  if (level.kind != TP_NONE) {
    TP_RETURN_IF_ERROR(CanonicalLevel(level, std::popcount(bits)));
    if (!IsAligned(device, level.i)) {
      return Invalid(
          "the components of level {} are not laid out alike, so their parts "
          "cannot be paired",
          level.i);
    }
    // Groups of different sizes make different results of equal parts.
    for (int64_t outer = 0; outer < level.i; ++outer) {
      if (!IsAligned(device, outer)) call.varies |= 1U << outer;
    }
    bits = 1U << level.i;
  }
  call.varies =
      members == Members::kAgree ? call.varies & ~bits : call.varies | bits;
  return OkStatus();
}

// Canonical: attribute I, the reduction, is in lower case.
template <size_t I>
Status ReductionDtype(Call& call) {
  TP_RETURN_IF_ERROR(
      CanonicalChoice(call, I, {"sum", "prod", "min", "max", "mean"}));
  const std::string_view name = call.attrs[I].string;
  TP_RETURN_IF_ERROR(name == "mean" ? Fractional(call) : Promoted(call));
  if (CategoryOf(call.dtype()) == kComplexes &&
      (name == "min" || name == "max")) {
    return Fail(TP_UNIMPLEMENTED, "complex numbers have no {}", name);
  }
  return OkStatus();
}

// Splits the result along the axis in attribute `i`.
Status Split(Call& call, size_t i) {
  TP_RETURN_IF_ERROR(CanonicalAxis(call, i, call.input(0).rank));
  int64_t& length = call.shape()[call.attrs[i].i];
  length = PartLength(*call.device, LevelOf(call), length);
  return OkStatus();
}

// Joins the result along the axis in attribute `i`.
Status Concat(Call& call, size_t i) {
  TP_RETURN_IF_ERROR(CanonicalAxis(call, i, call.input(0).rank));
  return Multiply(call.shape()[call.attrs[i].i],
                  CountMembers(*call.device, LevelOf(call)));
}

// Canonical: attribute 0, the root, is counted from the start if it can be.
Status CanonicalRoot(Call& call) {
  const int64_t count = CountMembers(*call.device, LevelOf(call));
  int64_t& root = call.attrs[0].i;
  if (count == TP_UNKNOWN_DIM) return OkStatus();
  if (root < -count || root >= count) {
    return Fail(TP_OUT_OF_RANGE, "root {} is out of range for {} component{}",
                root, count, count == 1 ? "" : "s");
  }
  if (root < 0) root += count;
  return OkStatus();
}

Status SharedShape(Call& call) {
  TP_RETURN_IF_ERROR(Across(call, Members::kAgree));
  return SameShape(call);
}

Status ScatteredShape(Call& call) {
  TP_RETURN_IF_ERROR(Across(call, Members::kDiffer));
  TP_RETURN_IF_ERROR(SameShape(call));
  return Split(call, 0);
}

// The result has the shape of input 1, and the first `Axes` attributes are
// axes. The kernel checks that the parts add up.
template <size_t Axes>
Status LikeShape(Call& call) {
  TP_RETURN_IF_ERROR(Across(call, Members::kDiffer));
  const Tensor& x = call.input(0);
  call.shape() = ToDims(call.input(1).dims());
  if (std::ssize(call.shape()) != x.rank ||
      (!call.device->composite() && call.shape() != ToDims(x.dims()))) {
    return Invalid("shapes {} and {} do not match", ShapeText(x.dims()),
                   ShapeText(call.shape()));
  }
  for (size_t i = 0; i < Axes; ++i) {
    TP_RETURN_IF_ERROR(CanonicalAxis(call, i, x.rank));
  }
  return Axes == 0 ? CanonicalRoot(call) : OkStatus();
}

Expr OnPlainDevice(const Scope& s) {
  return s.call.device->composite() ? Declined() : s.Fresh(s.input(0));
}

Attr Level(const Scope& s) { return s.call.attrs.back(); }

// The cotangent of a reduction's input. `total` is the cotangent of the whole
// result, which every member has. For a mean, it is divided already.
Expr Unreduce(const Backward& b, const Expr& total, const Attr& op) {
  const auto reduce = [&](const Expr& x, const Attr& how) {
    return b.Run<"all_reduce">({x}, {how, Level(b)});
  };
  const std::string_view name = op.string;
  if (name == "sum" || name == "mean") return total;
  const Expr x = b.own();
  if (name != "prod") {
    const Expr chosen = b.Cast(x == reduce(x, op), x.dtype());
    return total * (chosen / reduce(chosen, "sum"));
  }
  // The product of the other members' values, without dividing by a zero. A
  // zero on another member stays a factor, so that second derivatives hold too.
  const Expr zero = x == 0;
  const Expr factor = b.Where(zero, 1, x);
  const Expr zeros = b.Cast(zero, kInt64);
  const Expr other_zeros = reduce(zeros, "sum") - zeros;
  const Expr vanishing = b.Where(zero, x, 0);
  const Expr rest = b.Where(
      other_zeros == 0, 1,
      b.Where(other_zeros == 1, reduce(vanishing, "sum") - vanishing, 0));
  return total * b.Conj(reduce(factor, op) / factor * rest);
}

Expr AllReduceBackward(const Backward& b) {
  const bool mean = std::string_view(b.attr(0).string) == "mean";
  const Expr total =
      b.Run<"all_reduce">({b.cotangent()}, {mean ? "mean" : "sum", Level(b)});
  return Unreduce(b, total, b.attr(0));
}

Expr ReduceScatterBackward(const Backward& b) {
  const Expr whole =
      b.Run<"all_gather">({b.cotangent()}, {b.attr(0), Level(b)});
  if (std::string_view(b.attr(1).string) != "mean") {
    return Unreduce(b, whole, b.attr(1));
  }
  const Expr one = b.Run<"ones">({}, {Ints(), kFloat32});
  return whole / b.Run<"all_reduce">({one}, {"sum", Level(b)});
}

// Applies a transpose, with the call's attributes, to the cotangent.
template <OpName Name>
Expr Transposed(const Backward& b) {
  const Op& op = BuiltIn<Name>();
  std::vector<Expr> inputs = {b.cotangent()};
  if (op.signature.inputs.size() == 2) inputs.push_back(b.ZerosLike(b.own()));
  return b.RunAll(op, inputs, b.call.attrs)[0];
}

template <OpName Name>
constexpr Derivative kTranspose = {Transposed<Name>, kReadsNothing};

constexpr OpDef Collective(OpDef def) {
  if ((def.flags & TP_OP_CREATES) == 0) def.decompose = OnPlainDevice;
  def.flags |= TP_OP_COLLECTIVE;
  return def;
}

constexpr OpDef kCollective[] = {
    Collective(
        {.signature = "all_reduce(x, /, op: str = 'sum', *, level: int = None)",
         .doc = "Gives every component the sum, prod, min, max or mean of all "
                "the components' values.",
         .accepts = kComputed,
         .dtype = ReductionDtype<0>,
         .shape = SharedShape,
         .derivative = {AllReduceBackward, kReadsOwnInput}}),
    Collective(
        {.signature = "all_gather(x, /, axis: int = 0, *, level: int = None)",
         .doc = "Gives every component all the parts, joined along an axis.",
         .shape =
             [](Call& call) {
               TP_RETURN_IF_ERROR(SharedShape(call));
               return Concat(call, 0);
             },
         .derivative = kTranspose<"reduce_scatter_like">}),
    Collective(
        {.signature = "reduce_scatter(x, /, axis: int = 0, op: str = 'sum', *, "
                      "level: int = None)",
         .doc =
             "The result of all_reduce, split over the components as by shard.",
         .accepts = kComputed,
         .dtype = ReductionDtype<1>,
         .shape = ScatteredShape,
         .derivative = {ReduceScatterBackward, kReadsOwnInput}}),
    Collective({.signature = "all_to_all(x, /, split_axis: int = 0, "
                             "concat_axis: int = 0, *, level: int = None)",
                .doc = "Each component splits its part over all of them, as by "
                       "shard, and joins the pieces that it gets.",
                .shape =
                    [](Call& call) {
                      TP_RETURN_IF_ERROR(ScatteredShape(call));
                      return Concat(call, 1);
                    },
                .derivative = kTranspose<"all_to_all_like">}),
    Collective({.signature =
                    "broadcast_from(x, /, root: int = 0, *, level: int = None)",
                .doc = "Gives every component the part of component root.",
                .shape =
                    [](Call& call) {
                      TP_RETURN_IF_ERROR(SharedShape(call));
                      return CanonicalRoot(call);
                    },
                .derivative = kTranspose<"reduce_to_like">}),
    Collective(
        {.signature = "component_index(*, level: int = None)",
         .doc = "Gives every component its own index, as an int64.",
         .dtype =
             [](Call& call) {
               call.operands = call.dtype() = kInt64;
               return OkStatus();
             },
         .shape = [](Call& call) { return Across(call, Members::kDiffer); },
         .decompose = [](const Scope& s) -> Expr {
           if (s.call.device->composite()) return Declined();
           return s.Run<"zeros">({}, {Ints(), kInt64});
         },
         .flags = TP_OP_CREATES}),
    Collective(
        {.signature =
             "reduce_scatter_like(x, like, /, axis: int, *, level: int = None)",
         .doc = "The sum of the parts of x, split into the shapes of those of "
                "like: the transpose of all_gather.",
         .accepts = kComputed,
         .dtype = LikeFirst,
         .shape = LikeShape<1>,
         .shape_only = 0b10,
         .derivative = kTranspose<"all_gather">}),
    Collective({.signature = "all_to_all_like(x, like, /, split_axis: int, "
                             "concat_axis: int, *, level: int = None)",
                .doc = "Puts the elements of x back where all_to_all, with "
                       "these axes, would take those of like from.",
                .dtype = LikeFirst,
                .shape = LikeShape<2>,
                .shape_only = 0b10,
                .derivative = kTranspose<"all_to_all">}),
    Collective(
        {.signature =
             "reduce_to_like(x, like, /, root: int, *, level: int = None)",
         .doc = "The sum of the parts of x on component root, and elsewhere "
                "zeros in the shape of like: the transpose of broadcast_from.",
         .accepts = kComputed,
         .dtype = LikeFirst,
         .shape = LikeShape<0>,
         .shape_only = 0b10,
         .derivative = kTranspose<"broadcast_from">}),
};

}  // namespace

std::span<const OpDef> CollectiveOps() { return kCollective; }

}  // namespace tensorplug
