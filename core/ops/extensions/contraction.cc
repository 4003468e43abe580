#include "core/ops/extensions/contraction.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>

#include "core/ops/expr.h"
#include "core/ops/rules.h"

namespace tensorplug::linalg {
namespace {

Dims Joined(Dims first, Ints second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Dims OtherAxes(const Tensor& x, Ints axes) {
  Dims others;
  for (int64_t axis = 0; axis < x.rank; ++axis) {
    if (!Contains(axes, axis)) others.push_back(axis);
  }
  return others;
}

Dims Lengths(const Tensor& x, Ints axes) {
  Dims lengths;
  for (const int64_t axis : axes) lengths.push_back(x.shape[axis]);
  return lengths;
}

Dims OtherLengths(const Tensor& x, Ints axes) {
  return Lengths(x, OtherAxes(x, axes));
}

// TP_UNKNOWN_DIM is -1, which reshape infers.
int64_t Product(Ints dims) {
  if (!IsKnown(dims)) return TP_UNKNOWN_DIM;
  return std::reduce(dims.begin(), dims.end(), int64_t{1}, std::multiplies());
}

Status CheckContracted(const Call& call, int64_t axis1, int64_t axis2) {
  const Ints a = call.input(0).dims();
  const Ints b = call.input(1).dims();
  if (Compatible(a[axis1], b[axis2])) return OkStatus();
  return Invalid("axis {} of {} and axis {} of {} differ in length", axis1,
                 ShapeText(a), axis2, ShapeText(b));
}

// Input `i` as a matrix whose rows and columns run over the given axes.
Expr AsMatrix(const Scope& s, size_t i, Ints rows, Ints columns) {
  const Tensor& x = s.call.input(i);
  const Dims order = Joined(ToDims(rows), columns);
  const Dims shape = {Product(Lengths(x, rows)), Product(Lengths(x, columns))};
  return s.Run<"reshape">({s.Run<"permute_dims">({s.input(i)}, {Ints(order)})},
                          {Ints(shape)});
}

}  // namespace

Status VecdotShape(Call& call) {
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  TP_ASSIGN_OR_RETURN(const int64_t i, NormalizeAxis(call.attrs[0].i, a.rank));
  TP_ASSIGN_OR_RETURN(const int64_t j, NormalizeAxis(call.attrs[0].i, b.rank));
  TP_RETURN_IF_ERROR(CheckContracted(call, i, j));
  call.shape = OtherLengths(a, {&i, 1});
  return BroadcastWith(call.shape, OtherLengths(b, {&j, 1}));
}

Expr Vecdot(const Scope& s) {
  const auto vectors = [&](size_t i) {
    const bool floats = CategoryOf(s.call.dtype) == kFloats;
    return s.Run<"moveaxis">({floats ? s.WideInput(i) : s.input(i)},
                             {s.attr(0), -1});
  };
  const Expr terms = s.Conj(vectors(0)) * vectors(1);
  return s.Narrow(s.Run<"sum">({terms}, {-1, terms.dtype()}));
}

Status TensordotShape(Call& call) {
  for (size_t i = 0; i < 2; ++i) {
    const Tensor& x = call.input(i);
    TP_ASSIGN_OR_RETURN(Dims axes,
                        NormalizeAxes(IntsOf(call.attrs[i]), x.rank));
    call.shape = Joined(call.shape, OtherLengths(x, axes));
    call.SetInts(i, std::move(axes));
  }
  const Ints axes1 = IntsOf(call.attrs[0]);
  const Ints axes2 = IntsOf(call.attrs[1]);
  if (axes1.size() != axes2.size()) {
    return Invalid("cannot pair the axes {} with {}", TupleText(axes1),
                   TupleText(axes2));
  }
  for (size_t i = 0; i < axes1.size(); ++i) {
    TP_RETURN_IF_ERROR(CheckContracted(call, axes1[i], axes2[i]));
  }
  return OkStatus();
}

Expr Tensordot(const Scope& s) {
  const Ints axes1 = IntsOf(s.call.attrs[0]);
  const Ints axes2 = IntsOf(s.call.attrs[1]);
  const Expr product = s.Run<"matmul">(
      {AsMatrix(s, 0, OtherAxes(s.call.input(0), axes1), axes1),
       AsMatrix(s, 1, axes2, OtherAxes(s.call.input(1), axes2))});
  return s.Run<"reshape">({product}, {Ints(s.call.shape)});
}

Status DiagonalShape(Call& call) {
  TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(0), 2));
  TP_RETURN_IF_ERROR(SameShape(call));
  const Ints matrix = call.input(0).dims().last(2);
  const int64_t offset = call.attrs[0].i;
  call.shape.pop_back();
  call.shape.back() =
      !IsKnown(matrix)
          ? TP_UNKNOWN_DIM
          : std::max(std::min(matrix[0] + std::min<int64_t>(offset, 0),
                              matrix[1] - std::max<int64_t>(offset, 0)),
                     int64_t{0});
  return OkStatus();
}

// In a flattened matrix, a diagonal is a slice.
Expr Diagonal(const Scope& s) {
  const Ints matrix = s.call.input(0).dims().last(2);
  if (!IsKnown(matrix)) return Declined();
  Dims flat = s.call.shape;
  const int64_t length = std::exchange(flat.back(), Product(matrix));
  const int64_t offset = length > 0 ? s.attr(0).i : 0;
  Dims start(flat.size(), 0);
  Dims stop(flat.size(), std::numeric_limits<int64_t>::max());
  Dims step(flat.size(), 1);
  start.back() = offset >= 0 ? offset : -offset * matrix[1];
  step.back() = matrix[1] + 1;
  stop.back() = start.back() + length * step.back();
  return s.Fresh(s.Run<"slice">({s.Run<"reshape">({s.input(0)}, {Ints(flat)})},
                                {Ints(start), Ints(stop), Ints(step)}));
}

}  // namespace tensorplug::linalg
