// Ops that run along an axis, in which each result depends on its neighbours.

#include <algorithm>
#include <vector>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

Status ScanShape(Call& call) {
  TP_RETURN_IF_ERROR(CanonicalAxisOrOnly(call, 0));
  TP_RETURN_IF_ERROR(SameShape(call));
  return Lengthen(call.shape()[call.attrs[0].i], call.attrs[2].i);
}

// `value` in the shape of the result, but one element long along `axis`.
Expr Layer(const Scope& s, const Expr& value, int64_t axis) {
  Dims shape = s.call.shape();
  shape[axis] = 1;
  if (!IsKnown(shape)) return Declined();
  return s.Run<"full">({value}, {Ints(shape), s.call.dtype()});
}

// A device need have a kernel only for the form without an initial value.
template <OpName Name, int kIdentity>
Expr WithInitial(const Scope& s) {
  if (s.attr(2).i == 0) return Declined();
  return s.Run<"concat">({Layer(s, kIdentity, s.attr(0).i),
                          s.Run<Name>({s.input(0)}, {s.attr(0), s.attr(1)})},
                         {s.attr(0)});
}

Expr Flip(const Scope& s, const Expr& x, int64_t axis) {
  return s.Run<"flip">({x}, {axis});
}

Expr SumToEnd(const Backward& b, const Expr& x) {
  const int64_t axis = b.attr(0).i;
  return Flip(b, b.Run<"cumulative_sum">({Flip(b, x, axis)}, {axis}), axis);
}

// The cotangent, without that of the initial value.
Expr OfElements(const Backward& b) {
  if (b.attr(2).i == 0) return b.cotangent();
  return b.Between(b.cotangent(), b.attr(0).i, 1);
}

// An element before the first zero can be divided out of the products, that
// zero is left out of them, and later elements have no effect.
Expr CumulativeProdBackward(const Backward& b) {
  const Expr x = b.Conj(b.own());
  const Expr zero = x == 0;
  const Expr zeros = b.Run<"cumulative_sum">({zero}, {b.attr(0)});
  const Expr first = zero & (zeros == 1);
  const auto weighted = [&](const Expr& factors) {
    return SumToEnd(
        b, OfElements(b) * b.Run<"cumulative_prod">({factors}, {b.attr(0)}));
  };
  return b.Where(first, weighted(b.Where(first, 1, x)),
                 weighted(x) / b.Where(zero, 1, x));
}

Status DiffShape(Call& call) {
  const Tensor& x = call.input(0);
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 0, x.rank));
  const int64_t axis = call.attrs[0].i;
  const int64_t n = call.attrs[1].i;
  if (n < 0) return Invalid("n must not be negative, but is {}", n);
  call.shape() = ToDims(x.dims());
  int64_t& length = call.shape()[axis];
  for (const TpTensor* edge : {call.inputs[1], call.inputs[2]}) {
    if (edge == nullptr) continue;
    bool fits = edge->rank == 0 || edge->rank == x.rank;
    for (int32_t i = 0; fits && i < edge->rank; ++i) {
      fits = i == axis || Compatible(edge->shape[i], x.shape[i]);
    }
    if (!fits) {
      return Invalid("cannot join shape {} to {} along axis {}",
                     ShapeText(ShapeOf(*edge)), ShapeText(x.dims()), axis);
    }
    TP_RETURN_IF_ERROR(
        Lengthen(length, edge->rank == 0 ? 1 : edge->shape[axis]));
  }
  if (length != TP_UNKNOWN_DIM) length -= std::min(length, n);
  return OkStatus();
}

Expr Diff(const Scope& s) {
  const int64_t axis = s.attr(0).i;
  std::vector<Expr> parts;
  for (const size_t i : {1, 0, 2}) {
    if (!s.has(i)) continue;
    parts.push_back(s.input(i).rank() == 0 ? Layer(s, s.input(i), axis)
                                           : s.input(i));
  }
  Expr x = parts.size() > 1 || s.attr(1).i == 0
               ? s.Run(BuiltIn<"concat">(), parts, {axis})
               : parts[0];
  for (int64_t i = 0; i < s.attr(1).i && x.present(); ++i) {
    const Expr later = s.Between(x, axis, 1);
    const Expr earlier = s.Between(x, axis, 0, -1);
    x = s.call.dtype() == kBool ? later != earlier : later - earlier;
  }
  return x;
}

constexpr OpDef kSequence[] = {
    {.signature = "cumulative_sum(x, /, *, axis: int = None, "
                  "dtype: dtype = None, include_initial: bool = False)",
     .doc = "The running sums along an axis, from 0 if include_initial.",
     .accepts = kNumeric,
     .dtype = Accumulator,
     .shape = ScanShape,
     .axes = AllButAxis<0>,
     .decompose = WithInitial<"cumulative_sum", 0>,
     .derivative = {[](const Backward& b) {
                      return SumToEnd(b, OfElements(b));
                    },
                    kReadsNothing},
     .samples = "[7]; [0]; [5, 13] axis=0; [3, 4, 5] axis=1; "
                "[5, 13] axis=-1 include_initial=True; "
                "[0, 3] axis=0 include_initial=True; [65537]; "
                "[65537, 2] axis=1",
     .tolerance = 16,
     .traits = TP_TRAIT_SUMS_TERMS},
    {.signature = "cumulative_prod(x, /, *, axis: int = None, "
                  "dtype: dtype = None, include_initial: bool = False)",
     .doc = "The running products along an axis, from 1 if include_initial.",
     .accepts = kNumeric,
     .dtype = Accumulator,
     .shape = ScanShape,
     .axes = AllButAxis<0>,
     .decompose = WithInitial<"cumulative_prod", 1>,
     .derivative = {.rule = CumulativeProdBackward,
                    .reads = kReadsOwnInput,
                    .wide = true},
     .samples = "[7]; [0]; [5, 3] axis=0; [2, 4, 3] axis=1; "
                "[5, 3] axis=-1 include_initial=True; "
                "[0, 3] axis=0 include_initial=True; [65537, 2] axis=1",
     .tolerance = 16},
    {.signature = "diff(x, /, *, axis: int = -1, n: int = 1, prepend = None, "
                  "append = None)",
     .doc = "The differences between neighbours along an axis, taken n times, "
            "of x joined to prepend and append.",
     .accepts = kComputed,
     .shape = DiffShape,
     .axes = AllButAxis<0>,
     .decompose = UnlessEmpty<Diff>,
     .samples = "[7]; [1]; [5, 13] axis=0; [3, 4] [3, 2] []; [4] None [2] n=0; "
                "[65537]"},
};

}  // namespace

std::span<const OpDef> SequenceOps() { return kSequence; }

}  // namespace tensorplug
