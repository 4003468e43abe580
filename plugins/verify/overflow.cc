#include "plugins/verify/overflow.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "support/error_bounds.h"

namespace tp::verify {
namespace {

// These add the squares of their first input.
bool IsNorm(const TpOp& op) {
  const std::string_view name = op.name;
  return name == "nn.layer_norm" || name == "nn.rms_norm";
}

// Other ops, such as softmax, must be right for any finite input.
bool AddsProducts(const TpOp& op) {
  return op.tolerance > 0 &&
         (support::Has(op, TP_TRAIT_SUMS_TERMS | TP_TRAIT_FINITE_INPUTS) ||
          IsNorm(op));
}

// At least 1. A bias may hold the lowest float to hide a key from attention,
// and that must not excuse a kernel.
double GreatestFactor(const Tensor& input, bool is_bias) {
  double greatest = 1;
  for (const double x : Numbers(input)) {
    if (!std::isfinite(x)) continue;
    greatest = std::max(greatest, is_bias ? x : std::abs(x));
  }
  return greatest;
}

// Bounds any sum whose terms take one factor from each input and attribute.
double GreatestSum(const Step& step, std::span<const Tensor> inputs) {
  double term = IsNorm(*step.op) ? GreatestFactor(inputs[0], false) : 1;
  int64_t terms = 1;
  for (const TpParam* param : std::span(step.op->params, step.op->num_params)) {
    const size_t i = param->position;
    if (param->kind < TP_OPERAND) {
      if (step.attrs[i].kind != TP_FLOAT) continue;
      term *= std::max(std::abs(step.attrs[i].f), 1.0);
    } else if (i < inputs.size() && inputs[i] && param->kind != TP_INDICES) {
      term *=
          GreatestFactor(inputs[i], param->name == std::string_view("bias"));
      terms = std::max(terms, tp_num_elements(inputs[i].get()));
    }
  }
  // A product of complex numbers has two terms in each part.
  return 2 * term * static_cast<double>(terms);
}

}  // namespace

bool OverflowExplains(const Step& step, std::span<const Tensor> inputs,
                      const Tensor& found, const Tensor& exact) {
  if (!AddsProducts(*step.op) || (IsFinite(found) && IsFinite(exact))) {
    return false;
  }
  const bool is_double = support::PartOf(found->dtype) == support::kDouble;
  const support::FloatLimits limits =
      support::LimitsOf(is_double ? support::kDouble : kDtypeOf<float>);
  const double sum = GreatestSum(step, inputs);  // NaN if an attribute is.
  return std::isnan(sum) || sum >= limits.greatest;
}

Tensor WithoutOverflows(const Tensor& found, const Tensor& exact) {
  const Op is_finite("isfinite");
  const Tensor both =
      Op("logical_and")({is_finite({found}), is_finite({exact})});
  return Op("where")({both, found, Cast(exact, found->dtype)});
}

}  // namespace tp::verify
