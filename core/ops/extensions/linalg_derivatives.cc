#include "core/ops/extensions/linalg_derivatives.h"

#include <cmath>
#include <limits>
#include <vector>

namespace tensorplug::linalg {
namespace {

int64_t Rows(const Expr& x) { return x.dims()[x.rank() - 2]; }
int64_t Columns(const Expr& x) { return x.dims().back(); }
bool HasKnownSides(const Expr& x) { return IsKnown(x.dims().last(2)); }

// Matrix notation.
struct Algebra {
  Expr H(const Expr& x) const { return b.Adjoint(x); }
  Expr Dot(const Expr& x, const Expr& y) const {
    return b.Run<"matmul">({x, y});
  }
  Expr Solve(const Expr& a, const Expr& x) const {
    return b.Run<"linalg.solve">({a, x});
  }
  Expr Row(const Expr& v) const { return b.Run<"expand_dims">({v}, {-2}); }
  Expr Column(const Expr& v) const { return b.Run<"expand_dims">({v}, {-1}); }
  Expr Skew(const Expr& x) const { return x - H(x); }
  Expr Diagonal(const Expr& x) const {
    return b.Run<"tril">({b.Run<"triu">({x})});
  }
  // The lower triangle, with half of the diagonal.
  Expr Lower(const Expr& x) const {
    return (b.Run<"tril">({x}) + b.Run<"tril">({x}, {-1})) * 0.5;
  }
  // From the cotangent of a Hermitian matrix to that of its lower triangle,
  // which is all that the ops read.
  Expr Folded(const Expr& x) const { return Lower(x + H(x)); }

  // Whether i == j at (i, j), for the indices of the last axis of `w`.
  Expr OnDiagonal(const Expr& w) const {
    const Expr index = b.IotaLike(w, w.rank() - 1);
    return Row(index) == Column(index);
  }
  // 1 / (w[j] - w[i]) at (i, j), and zeros on the diagonal.
  Expr InverseGaps(const Expr& w) const {
    const Expr diagonal = OnDiagonal(w);
    return b.Where(diagonal, 0, 1 / b.Where(diagonal, 1, Row(w) - Column(w)));
  }
  Expr Constant(const Expr& x) const { return b.Run<"stop_gradient">({x}); }

  const Backward& b;
};

// `g` times the cotangent of log det x.
Expr ThroughLogDet(const Backward& b, const Expr& g) {
  const Algebra m{b};
  return m.Row(m.Column(g)) * m.H(b.Run<"linalg.inv">({b.own()}));
}

// Orthonormal columns, and their cotangent.
struct Basis {
  Expr vectors;
  Expr cotangent;
};

// The first `count` vectors. Any others only complete the basis, so they are
// taken to turn no more than they must to stay orthogonal to those.
Basis Leading(const Algebra& m, const Basis& all, int64_t count) {
  if (!all.vectors.present() || Columns(all.vectors) == count) return all;
  const int64_t axis = all.vectors.rank() - 1;
  const Expr first = m.b.Between(all.vectors, axis, 0, count);
  const Expr turn = m.Dot(m.H(m.b.Between(all.cotangent, axis, count)), first);
  return {first, m.b.Between(all.cotangent, axis, 0, count) -
                     m.Dot(m.b.Between(all.vectors, axis, count), turn)};
}

Status RefuseUnknownSides() {
  return Fail(TP_UNIMPLEMENTED,
              "has no derivative for matrices whose shape differs between "
              "components");
}

// For a square `r`.
Expr ThroughQr(const Algebra& m, const Expr& q, const Expr& r, const Expr& gq,
               const Expr& gr) {
  const auto along = [&](const Expr& x) {
    const Expr lower = m.Lower(x);
    return m.Dot(q, lower + m.H(lower));
  };
  // This cancels, so it comes before the term of a tiny `r` is added.
  const Expr turn = gq - along(m.Dot(m.H(gq), q));
  return m.H(m.Solve(r, m.H(turn + along(m.Dot(r, m.H(gr))))));
}

// u diag(g) vh
Expr Recomposed(const Algebra& m, const Expr& u, const Expr& g,
                const Expr& vh) {
  return m.Dot(u * m.Row(g), vh);
}

Expr ThroughSingularValues(const Backward& b, const Expr& g) {
  const std::vector<Expr> usv =
      b.RunAll<"linalg.svd">({b.own()}, {Attr(false)});
  return Recomposed({b}, usv[0], g, usv[2]);
}

Expr ThroughHermitianEigenvalues(const Algebra& m, const Expr& v) {
  return m.Folded(Recomposed(m, v, m.b.cotangent(0), m.H(v)));
}

Expr ThroughEigenvalues(const Algebra& m, const Expr& v) {
  return m.Solve(m.H(v), m.Column(m.b.cotangent(0)) * m.H(v));
}

// The conjugated cofactors of x = u diag(s) vh, with no division. The factors
// have no derivative where singular values repeat, so they are constants, and
// the cofactors are expanded to first order in the change of x, which is zero.
Expr CofactorsBySvd(const Algebra& m, const Expr& x) {
  const Backward& b = m.b;
  const std::vector<Expr> usv =
      b.RunAll<"linalg.svd">({m.Constant(x)}, {Attr(false)});
  const Expr& u = usv[0];
  const Expr& vh = usv[2];
  const Expr diagonal = m.OnDiagonal(usv[1]);
  // At (i, j), the product of the singular values other than those two.
  const Expr others =
      b.ProductOfOthers(b.Where(diagonal, 1, m.Row(usv[1])), x.rank() - 1);
  const Expr pairs = b.Where(diagonal, 0, others);

  Expr change = m.Dot(m.Dot(vh, m.H(x - m.Constant(x))), u);
  // This adds 0 with a slope of 0, but makes the next derivative NaN. Without
  // it, the terms that the expansion lacks would pass for zeros.
  change = change + b.Run<"pow">({b.Run<"abs">({change}), 1.5});
  const Expr stretch = b.Run<"sum">({b.Where(diagonal, change, 0)}, {-1});
  const Expr core = b.Where(diagonal, others + m.Dot(pairs, m.Column(stretch)),
                            -(pairs * change));
  const Expr phase = b.Conj(b.Run<"linalg.det">({m.Dot(u, vh)}));
  return m.Row(m.Column(phase)) * m.Dot(m.Dot(u, core), vh);
}

}  // namespace

Expr CholeskyDerivative(const Backward& b) {
  const Algebra m{b};
  const Expr upper = m.H(b.result());
  const Expr half = m.Solve(upper, m.Lower(m.Dot(upper, b.cotangent())));
  return m.Folded(m.Solve(upper, m.H(half)));
}

Expr SolveDerivative(const Backward& b) {
  const Algebra m{b};
  const bool vector = b.input(1).rank() == 1;
  const auto matrix = [&](const Expr& x) { return vector ? m.Column(x) : x; };
  const Expr g = m.Solve(m.H(b.input(0)), matrix(b.cotangent()));
  if (b.wrt == 0) return -m.Dot(g, m.H(matrix(b.result())));
  return vector ? b.Run<"squeeze">({g}, {-1}) : g;
}

// The cofactors are det(x) times the transposed inverse. That has no value
// where the determinant is zero or out of range, and near a singular matrix its
// own derivative cancels. The SVD serves there, and elsewhere is of zeros and
// cheap.
Expr DetDerivative(const Backward& b) {
  using Single = std::numeric_limits<float>;
  using Double = std::numeric_limits<double>;
  const Algebra m{b};
  const Expr x = b.own();
  if (Contains(x.dims(), 0)) return b.ZerosLike(x);
  const bool is_single = RealDtype(x.dtype()) == kFloat32;
  const Expr det =
      m.Row(m.Column(x.dtype() == b.call.dtype() ? b.result() : b.Again({x})));
  const Expr size = b.Run<"abs">({det});
  const Expr lost = (size < (is_single ? Single::min() : Double::min())) |
                    b.Run<"isinf">({size});
  const Expr inverse = m.H(b.Run<"linalg.inv">(
      {b.Where(lost, b.Cast(m.OnDiagonal(x), x.dtype()), x)}));
  const Expr plain = b.Conj(b.Where(lost, 0, det)) * inverse;

  // A measure of the condition that the scales of rows and columns do not move.
  const Expr condition =
      b.Run<"max">({b.Run<"abs">({x * inverse})}, {Ints(Dims{-2, -1}), true});
  const double epsilon = is_single ? Single::epsilon() : Double::epsilon();
  const Expr singular = lost | (condition > 1 / std::sqrt(epsilon));
  const Expr by_svd = CofactorsBySvd(m, b.Where(singular, x, 0));
  // Where `plain` has a value, it is the more accurate for badly scaled rows.
  const Expr mended =
      b.Where(lost, by_svd, m.Constant(plain) + (by_svd - m.Constant(by_svd)));
  return m.Row(m.Column(b.cotangent())) * b.Where(singular, mended, plain);
}

// The sign is exp(i Im log det x), and the other result Re log det x.
Expr SlogdetDerivative(const Backward& b) {
  if (!IsComplex(b.own())) return ThroughLogDet(b, b.cotangent(1));
  const Expr turn = b.Times(b.result(0));
  return ThroughLogDet(b, b.cotangent(1) + (turn - b.Conj(turn)) * 0.5);
}

Expr QrDerivative(const Backward& b) {
  const Algebra m{b};
  const Expr q = b.result(0);
  const Expr r = b.result(1);
  if (!HasKnownSides(r)) return RefuseUnknownSides();
  if (Rows(r) >= Columns(r)) {
    const auto top = [&](const Expr& x) {
      return b.Between(x, r.rank() - 2, 0, Columns(r));
    };
    const Basis thin = Leading(m, {q, b.cotangent(0)}, Columns(r));
    return ThroughQr(m, thin.vectors, top(r), thin.cotangent,
                     top(b.cotangent(1)));
  }
  // The square part of x decides q. The rest of r is q^H times the rest of x.
  const auto square = [&](const Expr& x) {
    return b.Between(x, r.rank() - 1, 0, Rows(r));
  };
  const auto rest = [&](const Expr& x) {
    return b.Between(x, r.rank() - 1, Rows(r));
  };
  const Expr gr = b.cotangent(1);
  const Expr gq = b.cotangent(0) + m.Dot(q, m.Dot(rest(r), m.H(rest(gr))));
  return b.Run<"concat">(
      {ThroughQr(m, q, square(r), gq, square(gr)), m.Dot(q, rest(gr))}, {-1});
}

Expr SvdDerivative(const Backward& b) {
  const Algebra m{b};
  const Expr x = b.own();
  const bool known = HasKnownSides(x);
  const bool vectors = b.has_cotangent(0) || b.has_cotangent(2);
  if (b.attr(0).i != 0 && !known) {
    if (vectors) return RefuseUnknownSides();
    return ThroughSingularValues(b, b.cotangent(1));
  }
  const Expr s = b.result(1);
  const auto [u, gu] = Leading(m, {b.result(0), b.cotangent(0)}, Columns(s));
  const auto [v, gv] =
      Leading(m, {m.H(b.result(2)), m.H(b.cotangent(2))}, Columns(s));
  const Expr vh = m.H(v);
  Expr g = Recomposed(m, u, b.cotangent(1), vh);
  if (!vectors) return g;

  const Expr left = m.Dot(m.H(u), gu);
  const Expr right = m.Dot(vh, gv);
  // Over s[j]^2 - s[i]^2, in two steps, since the squares could overflow.
  const Expr sums = b.Where(m.OnDiagonal(s), 1, m.Row(s) + m.Column(s));
  Expr core =
      (m.Skew(left) * (m.Row(s) / sums) + m.Column(s) / sums * m.Skew(right)) *
      m.InverseGaps(s);
  if (IsComplex(x)) {
    core = core + m.Diagonal(m.Skew(left - right) / m.Row(s * 4));
  }
  g = g + m.Dot(m.Dot(u, core), vh);
  // What lies outside the span of the vectors.
  if (b.has_cotangent(0) && (!known || Rows(x) > Columns(x))) {
    g = g + m.Dot((gu - m.Dot(u, left)) / m.Row(s), vh);
  }
  if (b.has_cotangent(2) && (!known || Rows(x) < Columns(x))) {
    g = g + m.Dot(u / m.Row(s), m.H(gv - m.Dot(v, right)));
  }
  return g;
}

Expr SvdvalsDerivative(const Backward& b) {
  return ThroughSingularValues(b, b.cotangent());
}

Expr EighDerivative(const Backward& b) {
  const Algebra m{b};
  const Expr v = b.result(1);
  Expr g = ThroughHermitianEigenvalues(m, v);
  if (!b.has_cotangent(1)) return g;
  const Expr core = m.Dot(m.H(v), b.cotangent(1)) * m.InverseGaps(b.result(0));
  return g + m.Folded(m.Dot(m.Dot(v, core), m.H(v)));
}

Expr EigvalshDerivative(const Backward& b) {
  return ThroughHermitianEigenvalues({b},
                                     b.RunAll<"linalg.eigh">({b.own()})[1]);
}

Expr EigDerivative(const Backward& b) {
  const Algebra m{b};
  const Expr v = b.result(1);
  Expr g = ThroughEigenvalues(m, v);
  if (!b.has_cotangent(1)) return g;
  // The vectors keep their unit length, so a stretch counts for nothing.
  const Expr moved = m.Dot(m.H(v), b.cotangent(1));
  const Expr stretch = m.Diagonal(moved + b.Conj(moved)) * 0.5;
  const Expr core = (moved - m.Dot(m.Dot(m.H(v), v), stretch)) *
                    b.Conj(m.InverseGaps(b.result(0)));
  return g + m.Solve(m.H(v), m.Dot(core, m.H(v)));
}

Expr EigvalsDerivative(const Backward& b) {
  return ThroughEigenvalues({b}, b.RunAll<"linalg.eig">({b.own()})[1]);
}

}  // namespace tensorplug::linalg
