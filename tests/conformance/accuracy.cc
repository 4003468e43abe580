#include "tests/conformance/accuracy.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "tests/conformance/text.h"

namespace tp::conformance {
namespace {

constexpr std::pair<std::string_view, int> kTraits[] = {
    {"arange", kAbsoluteBelowOne},
    {"clip", kEitherZero},
    {"empty", kUnspecified},
    {"empty_like", kUnspecified},
    {"linspace", kAbsoluteBelowOne},
    {"logaddexp", kAbsoluteBelowOne},
    {"matmul", kSumsTerms},
    {"max", kEitherZero},
    {"maximum", kEitherZero},
    {"mean", kSumsTerms},
    {"min", kEitherZero},
    {"minimum", kEitherZero},
    {"nextafter", kOwnPrecision},
    {"nn.attention", kAbsoluteBelowOne | kFiniteInputs},
    {"nn.gelu", kAbsoluteBelowOne},
    {"nn.layer_norm", kAbsoluteBelowOne | kNeedsSpread},
    {"nn.relu", kEitherZero},
    {"nn.softmax", kIgnoresShift},
    {"sign", kEitherZero},
    {"std", kAbsoluteBelowOne | kIgnoresShift},
    {"sum", kSumsTerms},
    {"var", kAbsoluteBelowOne | kIgnoresShift},
};

// The op on the reference, with inputs that are widened and perhaps unsigned.
Array Evaluate(const Arguments& arguments, bool magnitudes) {
  Arguments wide = {arguments.op, {}, arguments.attrs};
  for (TpAttr& attr : wide.attrs) {
    // An exact op rounds to its dtype once, as the comparison would.
    if (attr.kind == TP_DTYPE && arguments.op->tolerance > 0) {
      attr.dtype = Widest(attr.dtype);
    }
  }
  const bool widen = !Has(*arguments.op, kOwnPrecision);
  std::vector<Tensor> inputs;
  for (const std::optional<Array>& input : arguments.inputs) {
    if (!input) {
      inputs.emplace_back();
      continue;
    }
    Array values = widen ? Cast(*input, Widest(input->dtype)) : *input;
    if (magnitudes && IsInexact(values.dtype)) {
      for (double& value : values.doubles()) value = std::abs(value);
    }
    inputs.push_back(Upload(values, Reference()));
  }
  const Array result = Download(Apply(wide, inputs, Reference()));
  return Cast(result, Widest(result.dtype));
}

}  // namespace

bool Has(const TpOp& op, Trait trait) {
  const std::string_view name = op.name;
  for (const auto& [listed, traits] : kTraits) {
    if (listed == name) return (traits & trait) != 0;
  }
  // Of a vendor's op nothing is known, so it may cancel.
  return trait == kAbsoluteBelowOne && !name.starts_with("nn.") &&
         name.find('.') != std::string_view::npos;
}

Tensor Apply(const Arguments& arguments, const std::vector<Tensor>& inputs,
             const Device& device, const TpContext* context, uint64_t donated) {
  std::vector<const TpTensor*> raw(inputs.size());
  std::ranges::transform(inputs, raw.begin(), &Tensor::get);
  Tensor result;
  const TpCall call = {.struct_size = sizeof(TpCall),
                       .op = arguments.op,
                       .device = device.get(),
                       .inputs = raw.data(),
                       .num_inputs = raw.size(),
                       .attrs = arguments.attrs.data(),
                       .num_attrs = arguments.attrs.size(),
                       .results = result.out(),
                       .num_results = 1,
                       .donated = donated};
  Check(api->run(context, &call));
  return result;
}

std::optional<Expectation> Expectation::Of(const Arguments& arguments) {
  try {
    return Expectation(arguments, Evaluate(arguments, false));
  } catch (const Error&) {
    return std::nullopt;
  }
}

Expectation::Expectation(const Arguments& arguments, Array exact)
    : arguments_(&arguments), exact_(std::move(exact)) {
  if (Has(*arguments.op, kSumsTerms) && IsInexact(exact_.dtype)) {
    magnitudes_ = Evaluate(arguments, true);
  }
}

int Expectation::Tolerance(DLDataType dtype) const {
  const int tolerance = arguments_->op->tolerance * arguments_->slack;
  // In the widest precision the reference may err as far as the device.
  return PartOf(dtype) == kFloat64 ? 2 * tolerance : tolerance;
}

std::optional<size_t> Expectation::FirstMismatch(const Array& found) const {
  const TpOp& op = *arguments_->op;
  if (Has(op, kUnspecified)) return std::nullopt;
  const Array rounded = Cast(exact_, found.dtype);
  if (rounded == found) return std::nullopt;
  if (!IsInexact(found.dtype)) {
    const auto byte = std::ranges::mismatch(found.bytes, rounded.bytes).in1;
    return (byte - found.bytes.begin()) / found.item_size();
  }

  const FloatLimits limits = LimitsOf(found.dtype);
  const double tolerance = Tolerance(found.dtype) * limits.epsilon;
  const double least = Has(op, kAbsoluteBelowOne) ? 1 : limits.least_normal;
  const bool either_zero = tolerance > 0 || Has(op, kEitherZero);
  const Array wide_found = Cast(found, exact_.dtype);
  const Array wide_rounded = Cast(rounded, exact_.dtype);
  const auto is_close = [&](size_t i) {
    const double got = wide_found.doubles()[i];
    const double want = wide_rounded.doubles()[i];
    if (std::isnan(want)) return std::isnan(got);
    if (got == want) {
      return either_zero || std::signbit(got) == std::signbit(want);
    }
    if (got == 0 && std::abs(want) < limits.least_normal) return true;
    const double exact = exact_.doubles()[i];
    const double scale =
        std::abs(magnitudes_ ? magnitudes_->doubles()[i] : exact);
    return std::isfinite(exact) &&
           std::abs(got - exact) <= tolerance * std::max(scale, least);
  };
  const size_t parts = exact_.item_size() / sizeof(double);
  for (size_t i = 0; i < exact_.doubles().size(); ++i) {
    if (!is_close(i)) return i / parts;
  }
  return std::nullopt;
}

std::string Expectation::Remark(const Array& found, size_t index) const {
  std::string remark;
  if (IsInexact(found.dtype) && Tolerance(found.dtype) > 0) {
    remark = fmt::format(", within {} epsilons", Tolerance(found.dtype));
  }
  std::vector<std::string> operands;
  for (const std::optional<Array>& input : arguments_->inputs) {
    if (!input || input->shape != found.shape) return remark;
    operands.push_back(ElementText(*input, index));
  }
  if (operands.empty() || found.size() == 1) return remark;
  return fmt::format("{}, where the inputs have {}", remark, Join(operands));
}

void Expectation::Reject(const Rule& rule, const Array& found,
                         size_t index) const {
  Differs(rule, Cast(exact_, found.dtype), found, index, Remark(found, index));
}

}  // namespace tp::conformance
