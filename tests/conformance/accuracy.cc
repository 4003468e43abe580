#include "tests/conformance/accuracy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <compare>
#include <complex>
#include <utility>

namespace tp::conformance {
namespace {

// Of float64 or complex128.
std::complex<double> At(const Array& wide, size_t i) {
  const std::span<const double> parts = wide.doubles();
  if (wide.dtype == kFloat64) return parts[i];
  return {parts[2 * i], parts[2 * i + 1]};
}

// In the same dtype, which is float64 or complex128.
Array Magnitudes(const Array& wide) {
  Array result(wide.dtype, wide.shape);
  const size_t parts = wide.item_size() / sizeof(double);
  for (size_t i = 0; i < wide.size(); ++i) {
    result.doubles()[i * parts] = std::abs(At(wide, i));
  }
  return result;
}

// Without what the op leaves open.
Array Canonical(const TpOp& op, const Array& result) {
  if (!Has(op, TP_TRAIT_EITHER_PHASE)) return result;
  const Array wide = Cast(result, Widest(result.dtype));
  Array magnitudes(kFloat64, wide.shape);
  for (size_t i = 0; i < wide.size(); ++i) {
    magnitudes.doubles()[i] = std::abs(At(wide, i));
  }
  if (Has(op, TP_TRAIT_ANY_ORDER)) {
    std::ranges::sort(magnitudes.doubles(), [](double a, double b) {
      return std::is_lt(std::strong_order(a, b));
    });
  }
  return Cast(magnitudes, PartOf(result.dtype));
}

// The op on the reference, with inputs that are widened and perhaps unsigned.
std::vector<Array> Evaluate(const Arguments& arguments, bool magnitudes) {
  Arguments wide = {arguments.op, {}, arguments.attrs};
  for (TpAttr& attr : wide.attrs) {
    // An exact op rounds to its dtype once, as the comparison would.
    if (attr.kind == TP_DTYPE && arguments.op->tolerance > 0) {
      attr.dtype = Widest(attr.dtype);
    }
  }
  const bool widen = !Has(*arguments.op, TP_TRAIT_OWN_PRECISION);
  std::vector<Tensor> inputs;
  for (const std::optional<Array>& input : arguments.inputs) {
    if (!input) {
      inputs.emplace_back();
      continue;
    }
    Array values = widen ? Cast(*input, Widest(input->dtype)) : *input;
    if (magnitudes && IsInexact(values.dtype)) values = Magnitudes(values);
    inputs.push_back(Upload(values, Reference()));
  }
  std::vector<Array> results;
  for (const Tensor& result : Apply(wide, inputs, Reference())) {
    results.push_back(Canonical(*arguments.op,
                                Cast(Download(result), Widest(result->dtype))));
  }
  return results;
}

}  // namespace

std::vector<Tensor> Apply(const Arguments& arguments,
                          const std::vector<Tensor>& inputs,
                          const Device& device, const TpContext* context,
                          uint64_t donated) {
  std::vector<Tensor> results(arguments.op->num_results);
  const TpCall call = {.struct_size = sizeof(TpCall),
                       .op = arguments.op,
                       .device = device.get(),
                       .inputs = Lend(inputs).data,
                       .num_inputs = inputs.size(),
                       .attrs = arguments.attrs.data(),
                       .num_attrs = arguments.attrs.size(),
                       .results = Out(results),
                       .num_results = results.size(),
                       .donated = donated};
  Check(api->run(context, &call));
  return results;
}

std::vector<Expectation> Expectation::Of(const Arguments& arguments) {
  std::vector<Expectation> all;
  try {
    for (Array& exact : Evaluate(arguments, false)) {
      all.push_back({arguments, all.size(), std::move(exact)});
    }
  } catch (const Error&) {
    return {};
  }
  return all;
}

Expectation::Expectation(const Arguments& arguments, size_t result, Array exact)
    : arguments_(&arguments), result_(result), exact_(std::move(exact)) {}

int Expectation::Tolerance(DLDataType dtype) const {
  constexpr int kComplexProduct = 4;
  int tolerance = arguments_->op->tolerance;
  if (Has(*arguments_->op, TP_TRAIT_ROUNDS_COMPLEX) &&
      arguments_->inputs[0].value_or(exact_).dtype.code == kDLComplex) {
    tolerance = std::max(tolerance, kComplexProduct);
  }
  tolerance *= arguments_->slack;
  // In the widest precision the reference may err as far as the device.
  return PartOf(dtype) == kFloat64 ? 2 * tolerance : tolerance;
}

std::vector<double> Expectation::Scales(const FloatLimits& limits) const {
  const TpOp& op = *arguments_->op;
  const Array basis = Has(op, TP_TRAIT_SUMS_TERMS)
                          ? Evaluate(*arguments_, true)[result_]
                          : exact_;
  const double least =
      Has(op, TP_TRAIT_ABSOLUTE_BELOW_ONE) ? 1 : limits.least_normal;
  std::vector<double> scales(basis.size());
  for (size_t i = 0; i < scales.size(); ++i) {
    scales[i] = std::max(std::abs(At(basis, i)), least);
  }
  if (Has(op, TP_TRAIT_NORMWISE))
    std::ranges::fill(scales, std::ranges::max(scales));
  return scales;
}

std::optional<size_t> Expectation::FirstMismatch(const Array& result) const {
  const TpOp& op = *arguments_->op;
  if (Has(op, TP_TRAIT_UNSPECIFIED)) return std::nullopt;
  const Array found = Canonical(op, result);
  const Array rounded = Cast(exact_, found.dtype);
  if (rounded == found) return std::nullopt;
  if (!IsInexact(found.dtype)) {
    const auto byte = std::ranges::mismatch(found.bytes, rounded.bytes).in1;
    return (byte - found.bytes.begin()) / found.item_size();
  }

  const FloatLimits limits = LimitsOf(found.dtype);
  const double tolerance = Tolerance(found.dtype) * limits.epsilon;
  const std::vector<double> scales = Scales(limits);
  const bool either_zero = tolerance > 0 || Has(op, TP_TRAIT_EITHER_ZERO);
  const Array wide_found = Cast(found, exact_.dtype);
  const Array wide_rounded = Cast(rounded, exact_.dtype);
  const size_t parts = exact_.item_size() / sizeof(double);
  const auto is_finite = [&](const Array& array, size_t i) {
    return std::isfinite(std::abs(At(array, i / parts)));
  };
  const auto is_close = [&](size_t i) {
    // Which part of a complex number is infinite or NaN is open.
    if (parts == 2 && tolerance > 0 && !is_finite(wide_rounded, i)) {
      return !is_finite(wide_found, i);
    }
    const double got = wide_found.doubles()[i];
    const double want = wide_rounded.doubles()[i];
    if (std::isnan(want)) return std::isnan(got);
    if (got == want) {
      return either_zero || std::signbit(got) == std::signbit(want);
    }
    if (got == 0 && std::abs(want) < limits.least_normal) return true;
    const double exact = exact_.doubles()[i];
    return std::isfinite(exact) &&
           std::abs(got - exact) <= tolerance * scales[i / parts];
  };
  for (size_t i = 0; i < exact_.doubles().size(); ++i) {
    if (!is_close(i)) return i / parts;
  }
  return std::nullopt;
}

std::string Expectation::Remark(const Array& found, size_t index) const {
  const TpOp& op = *arguments_->op;
  std::string remark;
  if (op.num_results > 1) remark = fmt::format(" of result {}", result_);
  if (Has(op, TP_TRAIT_EITHER_PHASE)) remark += ", in magnitude";
  if (IsInexact(found.dtype) && Tolerance(found.dtype) > 0) {
    remark += fmt::format(", within {} epsilons", Tolerance(found.dtype));
  }
  std::vector<std::string> operands;
  for (const std::optional<Array>& input : arguments_->inputs) {
    if (!input || input->shape != found.shape) return remark;
    operands.push_back(ElementText(*input, index));
  }
  if (operands.empty() || found.size() == 1) return remark;
  return fmt::format("{}, where the inputs have {}", remark,
                     fmt::join(operands, ", "));
}

void Expectation::Reject(const Rule& rule, const Array& found,
                         size_t index) const {
  const Array shown = Canonical(*arguments_->op, found);
  Differs(rule, Cast(exact_, shown.dtype), shown, index, Remark(shown, index));
}

}  // namespace tp::conformance
