// Ops that sort, and those that look values up in what is sorted.
//
// The order is NumPy's: NaN is greatest, the two zeros are equal, and complex
// numbers go by the real part and then the imaginary.

#include <array>
#include <string_view>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

constexpr const char* kSortSamples =
    "[7]; [0]; [5, 13]; [5, 13] axis=0 descending=True; [3, 4, 5] axis=1; "
    "[0, 3]; [65537]";

Expr Sort(const Scope& s) {
  const Expr order =
      s.Run<"argsort">({s.input(0)}, {s.attr(0), s.attr(1), s.attr(2)});
  return s.Run<"take_along_axis">({s.input(0), order}, {s.attr(0)});
}

// Canonical: `mode` is "largest" or "smallest".
Status TopKShape(Call& call) {
  const Tensor& x = call.input(0);
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 1, x.rank));
  const int64_t k = call.attrs[0].i;
  const int64_t axis = call.attrs[1].i;
  if (k < 0 || (x.shape[axis] != TP_UNKNOWN_DIM && k > x.shape[axis])) {
    return Invalid("cannot take {} elements from axis {} of shape {}", k, axis,
                   ShapeText(x.dims()));
  }
  TP_RETURN_IF_ERROR(SameShape(call));
  call.shape()[axis] = k;
  call.AddResult(kInt64, call.shape());
  return CanonicalChoice(call, 2, {"largest", "smallest"});
}

StatusOr<Tensors> TopK(const Scope& s) {
  const Attr axis = s.attr(1);
  const bool largest = std::string_view(s.attr(2).string) == "largest";
  const Expr order = s.Run<"argsort">({s.input(0)}, {axis, largest});
  const Expr indices = s.Fresh(s.Between(order, axis.i, 0, s.attr(0).i));
  return ValuesOf(std::array{
      s.Run<"take_along_axis">({s.input(0), indices}, {axis}), indices});
}

Expr TopKBackward(const Backward& b) {
  return b.Run<"scatter_add_along_axis">(
      {b.ZerosLike(b.own()), b.result(1), b.cotangent()}, {b.attr(1)});
}

// Canonical: `side` is "left" or "right".
Status SearchShape(Call& call) {
  const Tensor& sorted = call.input(0);
  if (sorted.rank != 1) {
    return Invalid("x1 must have one dimension, but has shape {}",
                   ShapeText(sorted.dims()));
  }
  if (const TpTensor* sorter = call.inputs[2];
      sorter != nullptr &&
      (sorter->rank != 1 || !Compatible(sorter->shape[0], sorted.shape[0]))) {
    return Invalid("sorter has shape {}, but x1 has shape {}",
                   ShapeText(ShapeOf(*sorter)), ShapeText(sorted.dims()));
  }
  call.shape() = ToDims(call.input(1).dims());
  return CanonicalChoice(call, 0, {"left", "right"});
}

Expr WithSorter(const Scope& s) {
  if (!s.has(2)) return Declined();
  return s.Run<"searchsorted">(
      {s.Run<"take">({s.input(0), s.input(2)}), s.input(1)}, {s.attr(0)});
}

// If x2 has few elements, the host compares x1 with each. Otherwise x2 is
// sorted, and x1 is compared with the last element that is not above it. If
// there is none, index -1 gives the greatest element, which cannot be equal.
Expr IsIn(const Scope& s) {
  const Expr x = s.input(0);
  const bool invert = s.attr(0).i != 0;
  if (!IsKnown(s.input(1).dims()) || !IsKnown(x.dims())) return Declined();
  if (Contains(s.input(1).dims(), 0)) {
    return s.Run<"full">({invert}, {x.dims()});
  }
  constexpr int64_t kFewMembers = 16;
  if (const int64_t count = tp_num_elements(s.call.inputs[1]);
      count <= kFewMembers && s.call.device->is_host()) {
    const Expr members = s.Flat(s.input(1));
    const auto equal = [&](int64_t i) {
      return x == s.Run<"select">({members}, {0, i});
    };
    Expr found = equal(0);
    for (int64_t i = 1; i < count; ++i) found = found | equal(i);
    return invert ? s.Run<"logical_not">({found}) : found;
  }
  const Expr table = s.Run<"sort">({s.Flat(s.input(1))});
  const Expr after = s.Run<"searchsorted">({table, x}, {"right"});
  const Expr candidate = s.Run<"take">({table, after - 1});
  return invert ? candidate != x : candidate == x;
}

constexpr OpDef kSorting[] = {
    {.signature = "sort(x, /, *, axis: int = -1, descending: bool = False, "
                  "stable: bool = True)",
     .doc = "x sorted along an axis, with NaN as the greatest. It is always "
            "stable.",
     .shape = SameShapeAlongAxis,
     .axes = AllButAxis<0>,
     .decompose = Sort,
     .samples = kSortSamples,
     .traits = TP_TRAIT_EITHER_ZERO},
    {.signature = "argsort(x, /, *, axis: int = -1, descending: bool = False, "
                  "stable: bool = True)",
     .doc = "The indices that sort x along an axis. Equal elements always keep "
            "their order.",
     .dtype = WithIndexResult<Promoted>,
     .shape = SameShapeAlongAxis,
     .axes = AllButAxis<0>,
     .samples = kSortSamples},
    {.signature = "top_k(x, k: int, /, *, axis: int = -1, "
                  "mode: str = 'largest')",
     .doc = "The k largest or 'smallest' elements along an axis, sorted from "
            "the most extreme, and their indices. Equal elements keep their "
            "order.",
     .accepts = kOrdered,
     .shape = TopKShape,
     .axes = AllButAxis<1>,
     .decompose_all = TopK,
     .derivative = {TopKBackward, kReadsResults},
     .samples = "[7] k=3; [7] k=0; [5, 13] k=1; [4, 3] k=4 axis=0; "
                "[3, 4, 5] k=2 axis=1 mode='smallest'; [0, 3] k=2; "
                "[65537] k=40",
     .traits = TP_TRAIT_EITHER_ZERO,
     .results = 2},
    {.signature = "searchsorted(x1, x2, /, *, side: str = 'left', "
                  "sorter: indices = None)",
     .doc = "Where each element of x2 belongs in the sorted x1, or in "
            "x1[sorter]: before its equals, or after them if side is 'right'.",
     .dtype = WithIndexResult<Comparison>,
     .shape = SearchShape,
     .decompose = WithSorter,
     .samples = "[7] [9]; [13] [3, 5] side='right'; [0] [3]; [5] []; [5] [0]; "
                "[65537] [9]; [9] [65537] side='right'",
     .traits = TP_TRAIT_SORTED_INPUT},
    {.signature = "isin(x1, x2, /, *, invert: bool = False)",
     .doc = "Whether each element of x1 equals one of x2, or none if invert.",
     .dtype = Comparison,
     .shape = SameShape,
     .axes = AllButLast<0>,
     .decompose = IsIn,
     .samples = "[7] [9]; [3, 5] [4, 6] invert=True; [] []; [3] [0]; [0] [3]; "
                "[65537] [9]"},
};

}  // namespace

std::span<const OpDef> SortingOps() { return kSorting; }

}  // namespace tensorplug
