// The linear algebra that is only indexing and sums of products.

#include "core/ops/linear_algebra.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "core/ops/rules.h"

namespace tensorplug {

Status MatmulShape(Call& call) {
  TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(0), 1));
  TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(1), 1));
  const Ints a = call.input(0).dims();
  const Ints b = call.input(1).dims();
  const size_t a_batch = a.size() - std::min<size_t>(a.size(), 2);
  const size_t b_batch = b.size() - std::min<size_t>(b.size(), 2);
  const auto mismatch = [&](const char* which) {
    return Invalid("{} dimensions differ: {} and {}", which, ShapeText(a),
                   ShapeText(b));
  };
  if (!Compatible(a.back(), b[b_batch])) return mismatch("inner");
  call.shape() = ToDims(a.first(a_batch));
  if (!BroadcastWith(call.shape(), b.first(b_batch)).ok()) {
    return mismatch("batch");
  }
  if (a.size() > 1) call.shape().push_back(a[a_batch]);
  if (b.size() > 1) call.shape().push_back(b.back());
  return OkStatus();
}

void MatmulAxes(Axes& axes) {
  const std::span<TpAxis> a = axes.input(0);
  const std::span<TpAxis> b = axes.input(1);
  const auto inner = static_cast<int32_t>(axes.result().size());
  const int64_t batch = inner - (a.size() > 1 ? 1 : 0) - (b.size() > 1 ? 1 : 0);
  Axes::From(axes.result(), 0);
  Axes::UpTo(a.first(a.size() - 1), batch + 1);
  a.back().label = b.front().label = inner;
  if (b.size() == 1) return;
  Axes::UpTo(b.first(b.size() - 2), batch);
  b.end()[-2].label = inner;
  b.back().label = inner - 1;
}

// A vector's cotangent is computed as a row, which broadcasts as it does.
Expr MatmulBackward(const Backward& b) {
  const bool row = b.input(0).rank() == 1;
  const bool column = b.input(1).rank() == 1;
  Expr g = b.cotangent();
  Expr other = b.other();
  if (row && column) return g * b.Conj(other);
  if (b.own().rank() == 1) {
    return b.Run<"matmul">({b.Run<"expand_dims">({g}, {-2}),
                            row ? b.Adjoint(other) : b.Conj(other)});
  }
  if (column) return b.Run<"expand_dims">({g}, {-1}) * b.Conj(other);
  if (row) {
    return b.Run<"expand_dims">({b.Conj(other)}, {-1}) *
           b.Run<"expand_dims">({g}, {-2});
  }
  if (b.wrt == 0) return b.Run<"matmul">({g, b.Adjoint(other)});
  // One product over all the rows of a batch, rather than a sum of products.
  const Ints matrix = b.own().dims();
  if (g.rank() > 2 && matrix.size() == 2 && matrix[0] > 0 && matrix[1] > 0) {
    other = b.Run<"reshape">({other}, {Ints(Dims{-1, matrix[0]})});
    g = b.Run<"reshape">({g}, {Ints(Dims{-1, matrix[1]})});
  }
  return b.Run<"matmul">({b.Adjoint(other), g});
}

namespace {

// Products of floats, so a device needs no kernel for bools or complex numbers.
Expr MatmulOfFloats(const Scope& s) {
  if (s.call.dtype() == kBool) {
    // A sum of zeros and ones is never rounded to zero.
    return s.Cast(s.Run<"matmul">({s.Cast(s.input(0), kFloat32),
                                   s.Cast(s.input(1), kFloat32)}),
                  kBool);
  }
  if (CategoryOf(s.call.dtype()) != kComplexes) return Declined();
  const Expr a = s.Run<"real">({s.input(0)});
  const Expr b = s.Run<"imag">({s.input(0)});
  const Expr c = s.Run<"real">({s.input(1)});
  const Expr d = s.Run<"imag">({s.input(1)});
  return s.Run<"complex">({s.Run<"matmul">({a, c}) - s.Run<"matmul">({b, d}),
                           s.Run<"matmul">({a, d}) + s.Run<"matmul">({b, c})});
}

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

// Canonical: the axis is left as given, since the two ranks may differ.
Status VecdotShape(Call& call) {
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  TP_ASSIGN_OR_RETURN(const int64_t i, NormalizeAxis(call.attrs[0].i, a.rank));
  TP_ASSIGN_OR_RETURN(const int64_t j, NormalizeAxis(call.attrs[0].i, b.rank));
  TP_RETURN_IF_ERROR(CheckContracted(call, i, j));
  call.shape() = OtherLengths(a, {&i, 1});
  return BroadcastWith(call.shape(), OtherLengths(b, {&j, 1}));
}

// Whether vecdot has so many terms that the host should not store them. Where
// nothing is broadcast, they take no more memory than an input, and matmul is
// faster only for rows: those of floats, and long ones of integers.
bool SuitsMatmul(const Call& call) {
  if (!call.device->is_host()) return false;
  const auto axis_of = [&](const Tensor& x) {
    return (call.attrs[0].i + x.rank) % x.rank;
  };
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  const bool rows = axis_of(a) == a.rank - 1 && axis_of(b) == b.rank - 1;
  const bool dense = a.strides[axis_of(a)] == 1 && b.strides[axis_of(b)] == 1;
  const int64_t length = a.shape[axis_of(a)];
  // Long rows of floats repay the calls around the product sooner.
  const Category kind = CategoryOf(call.dtype());
  const bool repays = rows && dense && length >= 64 && kind == kFloats;
  const bool faster =
      rows && (kind == kFloats || (kind == kIntegers && dense && length >= 64));
  const double terms =
      static_cast<double>(length) * static_cast<double>(Product(call.shape()));
  return terms > (repays ? 1 << 14 : 1 << 17) &&
         (faster || !std::ranges::equal(a.dims(), b.dims()));
}

// A row times a column for each result.
Expr VecdotByMatmul(const Scope& s) {
  const auto matrices = [&](const Expr& x, int64_t added) {
    const int64_t axis = s.attr(0).i;
    const bool is_last = axis == -1 || axis == x.rank() - 1;
    return s.Run<"expand_dims">(
        {is_last ? x : s.Fresh(s.Run<"moveaxis">({x}, {axis, -1}))}, {added});
  };
  const Expr products = s.Run<"matmul">(
      {matrices(s.Conj(s.input(0)), -2), matrices(s.input(1), -1)});
  return s.Run<"reshape">({products}, {Ints(s.call.shape())});
}

Expr Vecdot(const Scope& s) {
  if (SuitsMatmul(s.call)) return VecdotByMatmul(s);
  const auto vectors = [&](size_t i) {
    const bool floats = CategoryOf(s.call.dtype()) == kFloats;
    return s.Run<"moveaxis">({floats ? s.WideInput(i) : s.input(i)},
                             {s.attr(0), -1});
  };
  const Expr terms = s.Conj(vectors(0)) * vectors(1);
  return s.Narrow(s.Run<"sum">({terms}, {-1, terms.dtype()}));
}

Expr VecdotBackward(const Backward& b) {
  const auto vectors = [&](const Expr& x) {
    return b.Run<"moveaxis">({x}, {b.attr(0), -1});
  };
  const Expr g = b.Run<"expand_dims">({b.cotangent()}, {-1});
  const Expr terms = (b.wrt == 0 ? b.Conj(g) : g) * vectors(b.other());
  const Expr sums = b.SumLike(terms, vectors(b.ZerosLike(b.input(b.wrt))));
  return b.Run<"moveaxis">({sums}, {-1, b.attr(0)});
}

Status TensordotShape(Call& call) {
  for (size_t i = 0; i < 2; ++i) {
    const Tensor& x = call.input(i);
    TP_ASSIGN_OR_RETURN(Dims axes,
                        NormalizeAxes(IntsOf(call.attrs[i]), x.rank));
    call.shape() = Joined(call.shape(), OtherLengths(x, axes));
    call.SetInts(i, axes);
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
  return s.Run<"reshape">({product}, {Ints(s.call.shape())});
}

Status DiagonalShape(Call& call) {
  TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(0), 2));
  TP_RETURN_IF_ERROR(SameShape(call));
  const Ints matrix = call.input(0).dims().last(2);
  const int64_t offset = call.attrs[0].i;
  call.shape().pop_back();
  call.shape().back() =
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
  Dims flat = s.call.shape();
  const int64_t length = std::exchange(flat.back(), Product(matrix));
  const int64_t offset = length > 0 ? s.attr(0).i : 0;
  Dims start(flat.size(), 0);
  Dims stop(flat.size(), kEnd);
  Dims step(flat.size(), 1);
  start.back() = offset >= 0 ? offset : -offset * matrix[1];
  step.back() = matrix[1] + 1;
  stop.back() = start.back() + length * step.back();
  return s.Fresh(s.Run<"slice">({s.Run<"reshape">({s.input(0)}, {Ints(flat)})},
                                {Ints(start), Ints(stop), Ints(step)}));
}

constexpr OpDef kLinearAlgebra[] = {
    {.signature = "matmul(x1, x2, /)",
     .doc = "The matrix product over the last two axes, with the others "
            "broadcast. A vector is a row as x1 and a column as x2.",
     .accepts = kComputed,
     .shape = MatmulShape,
     .axes = MatmulAxes,
     .decompose = MatmulOfFloats,
     .derivative = {MatmulBackward, kReadsOtherInputs},
     .samples = "[1, 1] [1, 1]; [3, 5] [5, 7]; [33, 65] [65, 17]; [5] [5]; "
                "[5] [2, 5, 3]; [2, 3, 5] [5]; [2, 3, 5] [5, 4]; "
                "[2, 1, 3, 5] [4, 5, 2]; [0, 5] [5, 2]; [3, 0] [0, 2]; "
                "[65537, 2] [2, 1]; [1, 65537] [65537, 1]",
     .tolerance = 32,
     .traits = TP_TRAIT_SUMS_TERMS | TP_TRAIT_MULTIPLIES_MATRICES},
    {.signature = "vecdot(x1, x2, /, *, axis: int = -1)",
     .doc = "The sum of conj(x1) * x2 along an axis, with the others "
            "broadcast.",
     .accepts = kNumeric,
     .shape = VecdotShape,
     .axes = AxesOfParts,
     .decompose = Vecdot,
     .derivative = {.rule = VecdotBackward,
                    .reads = kReadsOtherInputs,
                    .wide = true},
     .samples = "[5] [5]; [2, 1, 3] [4, 3]; [3, 2] [4, 3, 1] axis=-2; "
                "[2, 0] [0]; [65537] [65537]",
     .tolerance = 32,
     .traits = TP_TRAIT_SUMS_TERMS | TP_TRAIT_MULTIPLIES_MATRICES},
    {.signature = "linalg.tensordot(x1, x2, /, axes1: ints, axes2: ints)",
     .doc = "The sum of products over pairs of axes. The other axes of x1 come "
            "before those of x2.",
     .accepts = kComputed,
     .shape = TensordotShape,
     .axes = AxesOfParts,
     .decompose = Tensordot,
     .samples = "[2] [3] axes1=[] axes2=[]; [2, 3, 4] [4, 5, 2] axes1=[2, 0] "
                "axes2=[0, -1]; [3, 0] [0, 2] axes1=[1] axes2=[0]",
     .tolerance = 32,
     .traits = TP_TRAIT_SUMS_TERMS | TP_TRAIT_MULTIPLIES_MATRICES,
     .cost = TP_COST_UNKNOWN},
    {.signature = "linalg.diagonal(x, /, *, offset: int = 0)",
     .doc = "A diagonal of each matrix; a positive offset is above the main "
            "one.",
     .dtype = LikeFirst,
     .shape = DiagonalShape,
     .axes = AllButLast<2>,
     .decompose = UnlessEmpty<Diagonal>,
     .samples = "[3, 3]; [2, 3, 5] offset=1; [5, 2] offset=-2; "
                "[2, 2] offset=7; [0, 3]"},
};

}  // namespace

std::span<const OpDef> LinearAlgebraOps() { return kLinearAlgebra; }

}  // namespace tensorplug
