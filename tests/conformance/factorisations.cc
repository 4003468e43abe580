#include "tests/conformance/factorisations.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>

#include "tests/conformance/case.h"
#include "tests/conformance/families.h"

namespace tp::conformance {
namespace {

Tensor Widened(const Array& array) {
  return Upload(Cast(array, Widest(array.dtype)), Reference());
}

Tensor Product(const Tensor& a, const Tensor& b) {
  return Op("matmul")({a, b});
}

Tensor Adjoint(const Tensor& x) {
  return Op("conj")({Op("matrix_transpose")({x})});
}

Tensor FirstColumns(const Tensor& x, int64_t count) {
  return Op("take")({x, Op("arange")({}, {count}, Reference())}, {-1});
}

Tensor ScaledColumns(const Tensor& x, const Tensor& factors) {
  return Op("multiply")({x, Op("expand_dims")({factors}, {-2})});
}

double Greatest(const Tensor& x) {
  return Op("max")({Op("abs")({x})}).ToVector<double>()[0];
}

// Checks equations between matrices, to one tolerance.
struct Equations {
  void Expect(std::string_view text, const Tensor& left, const Tensor& right,
              double scale) const {
    const double error = Greatest(Op("subtract")({left, right}));
    if (error <= tolerance * scale) return;
    throw Violation(rule,
                    fmt::format("{}, within {:.3g}", text, tolerance * scale),
                    fmt::format("a difference of {:.3g}", error));
  }

  void ExpectOrthonormal(std::string_view name, const Tensor& x) const {
    const Tensor identity = Op("eye")({}, {x.shape().back()}, Reference());
    Expect(fmt::format("orthonormal vectors in {}", name),
           Product(Adjoint(x), x), identity, 1);
  }

  const Rule& rule;
  double tolerance;
};

}  // namespace

bool IsOpenFactor(const TestCall& call, size_t result) {
  const bool qr = IsAmong(*call.op, "linalg.qr");
  if (!qr && (!IsAmong(*call.op, "linalg.svd") || result == 1)) return false;
  if (call.fill == Fill::kZeroColumn) return true;
  const Shape matrices = call.shapes[0].value_or(Shape(2));
  const int64_t excess = matrices[matrices.size() - 2] - matrices.back();
  if (qr) {
    const TpAttr mode = call.Get("mode");
    return result == 0 && excess > 0 && mode.kind == TP_STRING &&
           mode.string == std::string_view("complete");
  }
  const TpAttr full = call.Get("full_matrices");
  return (result == 0 ? excess > 0 : excess < 0) &&
         (full.kind == TP_NONE || full.i != 0);
}

void ExpectFactors(const Rule& rule, const TestCall& call, const Inputs& inputs,
                   const std::vector<Tensor>& results) {
  const TpOp& op = *call.op;
  if (!IsAmong(op, "linalg.qr linalg.svd linalg.eigh linalg.eig")) return;
  const std::optional<Array>& input = inputs[0];
  if (!input || input->size() == 0) return;
  const Tensor x = Widened(*input);
  std::vector<Tensor> factors(results.size());
  std::ranges::transform(results, factors.begin(), [](const Tensor& result) {
    return Widened(Download(result));
  });
  const auto side = static_cast<double>(std::ranges::max(x.shape().last(2)));
  const support::Arithmetic arithmetic(op, call.dtype, call.dtype, 0);
  // The second term is for rounding each factor to its dtype.
  const Equations equations = {rule,
                               arithmetic.tolerance * std::max(side / 16, 1.0) +
                                   8 * LimitsOf(call.dtype).epsilon};
  const double scale = Greatest(x);

  if (IsAmong(op, "linalg.qr")) {
    equations.ExpectOrthonormal("Q", factors[0]);
    equations.Expect("an upper triangular R", factors[1],
                     Op("triu")({factors[1]}), 0);
    equations.Expect("Q @ R == x", Product(factors[0], factors[1]), x, scale);
  } else if (IsAmong(op, "linalg.svd")) {
    const int64_t count = factors[1].shape().back();
    const Tensor v = Adjoint(factors[2]);
    equations.ExpectOrthonormal("U", factors[0]);
    equations.ExpectOrthonormal("Vh", v);
    equations.Expect(
        "U @ diag(S) @ Vh == x",
        Product(ScaledColumns(FirstColumns(factors[0], count), factors[1]),
                Adjoint(FirstColumns(v, count))),
        x, scale);
  } else if (IsAmong(op, "linalg.eigh")) {
    const Tensor whole =
        Product(ScaledColumns(factors[1], factors[0]), Adjoint(factors[1]));
    equations.ExpectOrthonormal("V", factors[1]);
    equations.Expect("V @ diag(w) @ V.mH == x below the diagonal",
                     Op("tril")({whole}, {-1}), Op("tril")({x}, {-1}), scale);
  } else {
    equations.Expect("x @ V == V @ diag(w)", Product(x, factors[1]),
                     ScaledColumns(factors[1], factors[0]), scale);
  }
}

}  // namespace tp::conformance
