// Ops that sort, and those that look values up in what is sorted.
//
// The order is NumPy's: NaN is greatest, the two zeros are equal, and complex
// numbers go by the real part and then the imaginary.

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

// The candidate is the last element not above x1. If there is none, index -1
// gives one that is greater.
Expr IsIn(const Scope& s) {
  const Expr x = s.input(0);
  const bool invert = s.attr(0).i != 0;
  if (!IsKnown(s.input(1).dims()) || !IsKnown(x.dims())) return Declined();
  if (Contains(s.input(1).dims(), 0)) {
    return s.Run<"full">({invert}, {x.dims()});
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
     .decompose = Sort,
     .samples = kSortSamples,
     .traits = TP_TRAIT_EITHER_ZERO},
    {.signature = "argsort(x, /, *, axis: int = -1, descending: bool = False, "
                  "stable: bool = True)",
     .doc = "The indices that sort x along an axis. Equal elements always keep "
            "their order.",
     .dtype = WithIndexResult<Promoted>,
     .shape = SameShapeAlongAxis,
     .samples = kSortSamples},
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
     .decompose = IsIn,
     .samples = "[7] [9]; [3, 5] [4, 6] invert=True; [] []; [3] [0]; [0] [3]; "
                "[65537] [9]"},
};

}  // namespace

std::span<const OpDef> SortingOps() { return kSorting; }

}  // namespace tensorplug
