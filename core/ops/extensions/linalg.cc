// The linear algebra extension: factorisations of stacks of matrices.

#include <algorithm>
#include <string_view>

#include "core/ops/expr.h"
#include "core/ops/extensions/linalg_derivatives.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace linalg {
namespace {

// The dimensions of input 0.
struct Stack {
  static StatusOr<Stack> Of(const Call& call) {
    TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(0), 2));
    const Ints dims = call.input(0).dims();
    return Stack{dims.first(dims.size() - 2), dims[dims.size() - 2],
                 dims.back()};
  }

  static StatusOr<Stack> OfSquares(const Call& call) {
    TP_ASSIGN_OR_RETURN(const Stack x, Of(call));
    if (!Compatible(x.rows, x.columns)) {
      return Invalid("needs square matrices, but got shape {}",
                     ShapeText(call.input(0).dims()));
    }
    const int64_t side = std::max(x.rows, x.columns);  // Known, if either is.
    return Stack{x.batch, side, side};
  }

  // Unknown if either side is.
  int64_t shorter() const { return std::min(rows, columns); }

  // The shape of a result that has one such item for each matrix.
  Dims Each(std::initializer_list<int64_t> item) const {
    Dims shape = ToDims(batch);
    shape.insert(shape.end(), item);
    return shape;
  }

  Ints batch;
  int64_t rows;
  int64_t columns;
};

Status WithComplexResult(Call& call) {
  TP_RETURN_IF_ERROR(Fractional(call));
  call.dtype() = ComplexDtype(call.operands);
  return OkStatus();
}

Status SquareShape(Call& call) {
  TP_ASSIGN_OR_RETURN(const Stack x, Stack::OfSquares(call));
  call.shape() = x.Each({x.rows, x.rows});
  return OkStatus();
}

Status SolveShape(Call& call) {
  TP_ASSIGN_OR_RETURN(const Stack a, Stack::OfSquares(call));
  TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(1), 1));
  const Ints b = call.input(1).dims();
  const Ints item = b.last(std::min<size_t>(b.size(), 2));
  const auto mismatch = [&](const char* which) {
    return Invalid("{} differ: {} and {}", which,
                   ShapeText(call.input(0).dims()), ShapeText(b));
  };
  if (!Compatible(a.rows, item[0])) return mismatch("the numbers of rows");
  call.shape() = ToDims(a.batch);
  if (!BroadcastWith(call.shape(), b.first(b.size() - item.size())).ok()) {
    return mismatch("batch dimensions");
  }
  call.shape().insert(call.shape().end(), item.begin(), item.end());
  return OkStatus();
}

Status DetShape(Call& call) {
  TP_ASSIGN_OR_RETURN(const Stack x, Stack::OfSquares(call));
  call.shape() = x.Each({});
  return OkStatus();
}

Status SlogdetShape(Call& call) {
  TP_RETURN_IF_ERROR(DetShape(call));
  call.AddResult(RealDtype(call.operands), call.shape());
  return OkStatus();
}

// Canonical: mode is in lower case.
Status QrShape(Call& call) {
  TP_RETURN_IF_ERROR(CanonicalChoice(call, 0, {"reduced", "complete"}));
  const bool complete = std::string_view(call.attrs[0].string) == "complete";
  TP_ASSIGN_OR_RETURN(const Stack x, Stack::Of(call));
  const int64_t inner = complete ? x.rows : x.shorter();
  call.shape() = x.Each({x.rows, inner});
  call.AddResult(call.dtype(), x.Each({inner, x.columns}));
  return OkStatus();
}

Status SvdShape(Call& call) {
  TP_ASSIGN_OR_RETURN(const Stack x, Stack::Of(call));
  const bool full = call.attrs[0].i != 0;
  const int64_t k = x.shorter();
  call.shape() = x.Each({x.rows, full ? x.rows : k});
  call.AddResult(RealDtype(call.dtype()), x.Each({k}));
  call.AddResult(call.dtype(), x.Each({full ? x.columns : k, x.columns}));
  return OkStatus();
}

Status SvdvalsShape(Call& call) {
  TP_ASSIGN_OR_RETURN(const Stack x, Stack::Of(call));
  call.shape() = x.Each({x.shorter()});
  return OkStatus();
}

Status EigenvaluesShape(Call& call) {
  TP_ASSIGN_OR_RETURN(const Stack x, Stack::OfSquares(call));
  call.shape() = x.Each({x.rows});
  return OkStatus();
}

template <bool kHermitian>
Status EigenpairsShape(Call& call) {
  TP_ASSIGN_OR_RETURN(const Stack x, Stack::OfSquares(call));
  call.shape() = x.Each({x.rows});
  call.AddResult(kHermitian ? call.operands : call.dtype(),
                 x.Each({x.rows, x.rows}));
  return OkStatus();
}

Expr Inverse(const Scope& s) {
  const Expr ones = s.Run<"ones_like">({s.input(0)});
  return s.Run<"linalg.solve">(
      {s.input(0), s.Run<"tril">({s.Run<"triu">({ones})})});
}

// The kit adds to their diagonals, to make them well conditioned.
constexpr const char* kSquares = "[1, 1]; [3, 3]; [2, 5, 5]; [0, 2, 2]; [0, 0]";
constexpr const char* kMatrices = "[1, 1]; [3, 3]; [2, 5, 3]; [2, 4]; [0, 2]";

// Fills in what the rows have in common, and squares for samples by default.
constexpr OpDef Factors(OpDef def) {
  def.accepts = kInexact;
  if (*def.samples == '\0') def.samples = kSquares;
  def.derivative.wide = true;
  def.tolerance = 256;
  def.axes = [](Axes& axes) {
    if (axes.call.inputs.size() == 1) AllButLast<2>(axes);
  };
  def.traits |=
      TP_TRAIT_CONDITIONED_INPUT | TP_TRAIT_FINITE_INPUTS | TP_TRAIT_NORMWISE;
  def.cost = TP_COST_UNKNOWN;
  return def;
}

constexpr OpDef kLinalg[] = {
    Factors({.signature = "linalg.cholesky(x, /)",
             .doc = "The lower triangular L with L @ L.mH == x. Only the lower "
                    "triangle of x is read.",
             .dtype = Fractional,
             .shape = SquareShape,
             .derivative = {CholeskyDerivative, kReadsResults}}),
    Factors(
        {.signature = "linalg.solve(x1, x2, /)",
         .doc = "The y with x1 @ y == x2, where x2 is one vector or a stack of "
                "matrices.",
         .dtype = Fractional,
         .shape = SolveShape,
         .derivative = {SolveDerivative, kReadsAll},
         .samples = "[1, 1] [1]; [2, 3, 3] [3]; [5, 5] [5, 2]; "
                    "[2, 1, 3, 3] [4, 3, 1]; [3, 3] [2, 3, 3]; [0, 0] [0, 2]"}),
    Factors({.signature = "linalg.inv(x, /)",
             .doc = "The inverse of each matrix.",
             .dtype = Fractional,
             .shape = SquareShape,
             .decompose = Inverse}),
    Factors({.signature = "linalg.det(x, /)",
             .doc = "The determinant of each matrix.",
             .dtype = Fractional,
             .shape = DetShape,
             .derivative = {DetDerivative, kReadsAll},
             .samples = "[1, 1]; [3, 3]; [4, 2, 2]; [0, 2, 2]; [0, 0]"}),
    Factors({.signature = "linalg.slogdet(x, /)",
             .doc = "The sign of each determinant, and the logarithm of its "
                    "magnitude.",
             .dtype = Fractional,
             .shape = SlogdetShape,
             .derivative = {SlogdetDerivative, kReadsAll},
             .results = 2}),
    Factors(
        {.signature = "linalg.qr(x, /, *, mode: str = 'reduced')",
         .doc = "Q with orthonormal columns and an upper triangular R, with "
                "Q @ R == x. Q is square if mode is 'complete'.",
         .dtype = Fractional,
         .shape = QrShape,
         .derivative = {QrDerivative, kReadsResults},
         .samples = "[1, 1]; [2, 5, 3]; [2, 4]; [3, 3] mode='complete'; [0, 2]",
         .traits = TP_TRAIT_EITHER_PHASE,
         .results = 2}),
    Factors(
        {.signature = "linalg.svd(x, /, *, full_matrices: bool = True)",
         .doc = "U, the singular values S from the greatest down, and Vh, with "
                "U @ diag(S) @ Vh == x.",
         .dtype = Fractional,
         .shape = SvdShape,
         .derivative = {SvdDerivative, kReadsAll},
         .samples = "[1, 1]; [3, 3]; [2, 5, 3] full_matrices=False; "
                    "[2, 4] full_matrices=False; [0, 2] full_matrices=False",
         .traits = TP_TRAIT_EITHER_PHASE,
         .results = 3}),
    Factors({.signature = "linalg.svdvals(x, /)",
             .doc = "The S of svd.",
             .dtype = WithRealResult<Fractional>,
             .shape = SvdvalsShape,
             .derivative = {SvdvalsDerivative, kReadsOwnInput},
             .samples = kMatrices}),
    Factors(
        {.signature = "linalg.eigh(x, /)",
         .doc =
             "The eigenvalues of each Hermitian matrix from the least up, and "
             "unit eigenvectors as columns. Only the lower triangle is read.",
         .dtype = WithRealResult<Fractional>,
         .shape = EigenpairsShape<true>,
         .derivative = {EighDerivative, kReadsResults},
         .traits = TP_TRAIT_EITHER_PHASE,
         .results = 2}),
    Factors({.signature = "linalg.eigvalsh(x, /)",
             .doc = "The eigenvalues of eigh.",
             .dtype = WithRealResult<Fractional>,
             .shape = EigenvaluesShape,
             .derivative = {EigvalshDerivative, kReadsOwnInput}}),
    Factors({.signature = "linalg.eig(x, /)",
             .doc = "The eigenvalues of each matrix in any order, and unit "
                    "eigenvectors as columns. Both are complex.",
             .dtype = WithComplexResult,
             .shape = EigenpairsShape<false>,
             .derivative = {EigDerivative, kReadsResults},
             .traits = TP_TRAIT_EITHER_PHASE | TP_TRAIT_ANY_ORDER,
             .results = 2}),
    Factors({.signature = "linalg.eigvals(x, /)",
             .doc = "The eigenvalues of eig.",
             .dtype = WithComplexResult,
             .shape = EigenvaluesShape,
             .derivative = {EigvalsDerivative, kReadsOwnInput},
             .traits = TP_TRAIT_EITHER_PHASE | TP_TRAIT_ANY_ORDER}),
};

}  // namespace
}  // namespace linalg

std::span<const OpDef> LinalgOps() { return linalg::kLinalg; }

}  // namespace tensorplug
