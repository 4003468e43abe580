// Products of matrices.

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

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
  call.shape = ToDims(a.first(a_batch));
  if (!BroadcastWith(call.shape, b.first(b_batch)).ok()) {
    return mismatch("batch");
  }
  if (a.size() > 1) call.shape.push_back(a[a_batch]);
  if (b.size() > 1) call.shape.push_back(b.back());
  return OkStatus();
}

// Four real products, so a device needs no kernel for complex ones.
Expr ComplexMatmul(const Scope& s) {
  if (CategoryOf(s.call.dtype) != kComplexes) return Declined();
  const Expr a = s.Run<"real">({s.input(0)});
  const Expr b = s.Run<"imag">({s.input(0)});
  const Expr c = s.Run<"real">({s.input(1)});
  const Expr d = s.Run<"imag">({s.input(1)});
  return s.Run<"complex">({s.Run<"matmul">({a, c}) - s.Run<"matmul">({b, d}),
                           s.Run<"matmul">({a, d}) + s.Run<"matmul">({b, c})});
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

constexpr Row kRows[] = {
    {.signature = "matmul(x1, x2, /)",
     .doc = "The matrix product over the last two axes, with the others "
            "broadcast. A vector is a row as x1 and a column as x2.",
     .accepts = kComputed,
     .shape = MatmulShape,
     .decompose = ComplexMatmul,
     .derivative = {MatmulBackward, kReadsOtherInputs},
     .samples = "[1, 1] [1, 1]; [3, 5] [5, 7]; [33, 65] [65, 17]; [5] [5]; "
                "[5] [2, 5, 3]; [2, 3, 5] [5]; [2, 3, 5] [5, 4]; "
                "[2, 1, 3, 5] [4, 5, 2]; [0, 5] [5, 2]; [3, 0] [0, 2]; "
                "[65537, 2] [2, 1]; [1, 65537] [65537, 1]",
     .tolerance = 32},
};

}  // namespace

std::span<const Row> LinearAlgebraRows() { return kRows; }

}  // namespace tensorplug
