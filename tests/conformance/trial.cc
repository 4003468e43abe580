#include "tests/conformance/trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>

namespace tp::conformance {
namespace {

// With Fill::kShifted, a stable method such as Welford's errs in proportion to
// the shift, and a naive one in proportion to its square.
constexpr int kShiftedSlack = 256;

bool IsInput(const TpParam& param) { return param.kind >= TP_OPERAND; }

const TpParam& ParamAt(const TpOp& op, bool input, size_t position) {
  return **std::find_if(
      op.params, op.params + op.num_params, [&](const TpParam* param) {
        return IsInput(*param) == input &&
               (param->position == position || param->kind == TP_OPERANDS);
      });
}

Array Values(const Trial& trial, size_t input, const Shape& shape) {
  const TpKind kind = ParamAt(*trial.op, true, input).kind;
  if (kind == TP_MASK) return Noise(kDtypeOf<bool>, shape, input);
  const Source source = {trial.fill, input, trial.skip,
                         input == 0 && Has(*trial.op, kNeedsDiagonal)};
  return kind == TP_INDICES ? Indices(source, shape)
                            : Operand(source, trial.dtype, shape);
}

std::string AttrText(const TpAttr& attr) {
  switch (attr.kind) {
    case TP_BOOL:
      return attr.i != 0 ? "True" : "False";
    case TP_FLOAT:
      return fmt::format("{}", attr.f);
    case TP_INTS:
      return ShapeText(IntsOf(attr));
    case TP_DTYPE:
      return api->dtype_name(attr.dtype);
    case TP_STRING:
      return fmt::format("'{}'", attr.string);
    default:
      return std::to_string(attr.i);
  }
}

bool HasOperands(const TpOp& op) {
  return std::any_of(op.params, op.params + op.num_params, [](auto* param) {
    return param->kind == TP_OPERAND || param->kind == TP_OPERANDS;
  });
}

std::optional<DLDataType> RequestedDtype(const Trial& trial) {
  const auto attr = std::ranges::find(trial.attrs, TP_DTYPE, &TpAttr::kind);
  if (attr == trial.attrs.end()) return std::nullopt;
  return attr->dtype;
}

// A float that an integer cannot hold converts to anything.
bool TruncatesFloats(const Trial& trial) {
  const DLDataType to = RequestedDtype(trial).value_or(trial.dtype);
  return IsInexact(trial.dtype) && (to.code == kDLInt || to.code == kDLUInt);
}

// Whether the op maps one or two operands to one value, whatever their shapes.
bool IsPointwise(const TpOp& op) {
  const TpSample& first = *api->op_sample(&op, 0);
  return op.num_params == first.num_inputs && op.num_params <= 2 &&
         HasOperands(op) &&
         std::all_of(first.shapes, first.shapes + first.num_inputs,
                     [](const TpAttr& shape) { return shape.ints.size == 0; });
}

Trial FromSample(const TpOp& op, DLDataType dtype, const TpSample& sample) {
  Trial trial = {
      &op, dtype, {}, {sample.attrs, sample.attrs + sample.num_attrs}};
  for (const TpAttr& shape : std::span(sample.shapes, sample.num_inputs)) {
    trial.shapes.emplace_back();
    if (shape.kind == TP_INTS) {
      trial.shapes.back().emplace(IntsOf(shape).begin(), IntsOf(shape).end());
    }
  }
  for (size_t i = 0; i < trial.attrs.size() && !HasOperands(op); ++i) {
    if (ParamAt(op, false, i).kind == TP_DTYPE &&
        trial.attrs[i].kind == TP_NONE) {
      trial.attrs[i] = Attr(dtype);
    }
  }
  return trial;
}

// Whether the trial says something about the device's handling of its dtype.
bool IsAboutDtype(const Trial& trial) {
  const std::optional<DLDataType> requested = RequestedDtype(trial);
  if (!HasOperands(*trial.op)) {
    return trial.dtype == requested.value_or(kDtypeOf<bool>);
  }
  if (requested || IsInexact(trial.dtype) || trial.Size() > kSmall) return true;
  // An op on floats gets its integers converted by the runtime.
  const Arguments arguments = trial.Make();
  const std::vector<Expectation> expected = Expectation::Of(arguments);
  return expected.empty() || !IsInexact(expected[0].exact().dtype);
}

}  // namespace

int64_t Trial::Size() const {
  int64_t size = 0;
  for (const std::optional<Shape>& shape : shapes) {
    if (shape) size = std::max(size, CountOf(*shape));
  }
  for (size_t i = 0; i < attrs.size(); ++i) {
    if (attrs[i].kind == TP_INTS &&
        ParamAt(*op, false, i).name == std::string_view("shape")) {
      const Ints shape = IntsOf(attrs[i]);
      size = std::max(size, CountOf({shape.begin(), shape.end()}));
    }
  }
  return size;
}

Layout Trial::LayoutOf(size_t input) const {
  if (!first_layout) return Layout::kDense;
  const Layout layout = kLayouts[(*first_layout + input) % kLayouts.size()];
  const bool constant = layout == Layout::kRepeated &&
                        shapes[input].value_or(Shape()).size() == 1;
  const bool ill_conditioned =
      (constant && Has(*op, kNeedsSpread)) ||
      (layout == Layout::kRepeated && Has(*op, kNeedsDiagonal));
  return ill_conditioned ? Layout::kDense : layout;
}

Arguments Trial::Make() const {
  Arguments arguments = {op, {}, attrs};
  if (fill == Fill::kShifted) arguments.slack = kShiftedSlack;
  for (size_t i = 0; i < shapes.size(); ++i) {
    arguments.inputs.emplace_back();
    if (const std::optional<Shape>& shape = shapes[i]) {
      arguments.inputs.back() = Fitted(Values(*this, i, *shape), LayoutOf(i));
    }
  }
  if (Has(*op, kSortedInput) && dtype.code != kDLComplex) {
    std::optional<Array>& first = arguments.inputs[0];
    if (first) first = Download(Op("sort")({Upload(*first, Reference())}));
  }
  return arguments;
}

std::string Trial::Text(const Arguments& arguments) const {
  std::string text = op->name;
  for (size_t i = 0; i < attrs.size(); ++i) {
    if (attrs[i].kind == TP_NONE) continue;
    text +=
        fmt::format(" {}={}", ParamAt(*op, false, i).name, AttrText(attrs[i]));
  }
  if (jitted) text += ", as a program";
  for (size_t i = 0; i < shapes.size(); ++i) {
    const std::optional<Array>& input = arguments.inputs[i];
    if (!input) continue;
    text += fmt::format("\n            {} = {}", ParamAt(*op, true, i).name,
                        ArrayText(*input));
    if (first_layout) text += fmt::format(", {}", LayoutName(LayoutOf(i)));
    if (Donates(i)) text += ", donated";
  }
  return text;
}

std::vector<Trial> Samples(const TpOp& op, DLDataType dtype) {
  std::vector<Trial> trials;
  bool any_small = false;
  for (size_t i = 0; const TpSample* sample = api->op_sample(&op, i); ++i) {
    Trial trial = FromSample(op, dtype, *sample);
    if (!IsAboutDtype(trial)) continue;
    any_small = any_small || (trial.Size() <= kSmall &&
                              !Expectation::Of(trial.Make()).empty());
    trials.push_back(std::move(trial));
  }
  if (!any_small) return {};
  std::ranges::stable_sort(trials, {}, &Trial::Size);
  return trials;
}

std::vector<Trial> Variations(const Trial& sample, bool strided) {
  std::vector<Trial> trials = {sample};
  if (sample.shapes.empty() || sample.Size() == 0) return trials;
  const auto vary = [&](Fill fill) -> Trial& {
    trials.push_back(sample);
    trials.back().fill = fill;
    return trials.back();
  };
  const bool small = sample.Size() <= kSmall;
  const bool pointwise = IsPointwise(*sample.op);
  const bool real_floats =
      IsInexact(sample.dtype) && sample.dtype.code != kDLComplex;
  const bool specials =
      !IsInexact(sample.dtype) || (real_floats && !TruncatesFloats(sample) &&
                                   !Has(*sample.op, kFiniteInputs));
  // Integer powers refuse negative exponents.
  const Fill plain = IsInexact(sample.dtype) ? Fill::kSigned : Fill::kPositive;

  if (small || sample.op->name == std::string_view("pow")) {
    vary(Fill::kPositive);
  }
  if (small && specials && (pointwise || !real_floats)) vary(Fill::kWide);
  if (small && real_floats && Has(*sample.op, kIgnoresShift)) {
    vary(Fill::kShifted);
  }
  if (specials && !pointwise) {
    if (real_floats) vary(Fill::kOneNan);
    vary(Fill::kOneGreatest);
    vary(Fill::kOneLeast);
  }
  if (specials && pointwise && sample.Size() == 1) {
    Trial& pairs = vary(Fill::kAllPairs);
    const size_t count =
        kNumSpecials * (sample.shapes.size() == 1 ? 1 : kNumSpecials);
    std::ranges::fill(pairs.shapes, Shape{static_cast<int64_t>(count)});
  }
  for (size_t i = 0; strided && small && i < kLayouts.size(); ++i) {
    vary(plain).first_layout = i;
  }
  // A large odd length covers vector bodies, tails and threads at once.
  const bool odd = !small && sample.Size() % 4 == 1;
  if (strided && odd) vary(plain).first_layout = 2;
  if ((small || odd) && (sample.op->flags & TP_OP_PURE) != 0) {
    vary(plain).donated = UINT64_MAX;
    const size_t inputs = std::min<size_t>(sample.shapes.size(), 64);
    for (size_t i = 0; small && inputs > 1 && i < inputs; ++i) {
      if (sample.shapes[i]) vary(plain).donated = uint64_t{1} << i;
    }
  }
  return trials;
}

}  // namespace tp::conformance
