#include "tests/conformance/test_call.h"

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

Array Values(const TestCall& call, size_t input, const Shape& shape) {
  const TpKind kind = ParamAt(*call.op, true, input).kind;
  if (kind == TP_MASK) return Noise(kDtypeOf<bool>, shape, input);
  if (kind == TP_BYTES) return Noise(kDtypeOf<uint8_t>, shape, input);
  const Source source = {call.fill, input, call.skip,
                         input == 0 && Has(*call.op, TP_TRAIT_NEEDS_DIAGONAL)};
  return kind == TP_INDICES ? Indices(source, shape)
                            : Operand(source, call.dtype, shape);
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

std::optional<DLDataType> RequestedDtype(const TestCall& call) {
  const auto attr = std::ranges::find(call.attrs, TP_DTYPE, &TpAttr::kind);
  if (attr == call.attrs.end()) return std::nullopt;
  return attr->dtype;
}

// The result of converting a float that the integer cannot hold is unspecified.
bool TruncatesFloats(const TestCall& call) {
  const DLDataType to = RequestedDtype(call).value_or(call.dtype);
  return IsInexact(call.dtype) && (to.code == kDLInt || to.code == kDLUInt);
}

// Whether the op maps one or two operands to one value, whatever their shapes.
bool IsPointwise(const TpOp& op) {
  const TpSample& first = *api->op_sample(&op, 0);
  return op.num_params == first.num_inputs && op.num_params <= 2 &&
         HasOperands(op) &&
         std::all_of(first.shapes, first.shapes + first.num_inputs,
                     [](const TpAttr& shape) { return shape.ints.size == 0; });
}

TestCall FromSample(const TpOp& op, DLDataType dtype, const TpSample& sample) {
  TestCall call = {
      &op, dtype, {}, {sample.attrs, sample.attrs + sample.num_attrs}};
  for (const TpAttr& shape : std::span(sample.shapes, sample.num_inputs)) {
    call.shapes.emplace_back();
    if (shape.kind == TP_INTS) {
      call.shapes.back().emplace(IntsOf(shape).begin(), IntsOf(shape).end());
    }
  }
  for (size_t i = 0; i < call.attrs.size() && !HasOperands(op); ++i) {
    if (ParamAt(op, false, i).kind == TP_DTYPE &&
        call.attrs[i].kind == TP_NONE) {
      call.attrs[i] = Attr(dtype);
    }
  }
  return call;
}

// Whether the call says something about the device's handling of its dtype.
bool IsAboutDtype(const TestCall& call) {
  const std::optional<DLDataType> requested = RequestedDtype(call);
  if (!HasOperands(*call.op)) {
    return call.dtype == requested.value_or(kDtypeOf<bool>);
  }
  if (requested || IsInexact(call.dtype) || call.Size() > kSmall) return true;
  // An op on floats gets its integers converted by the runtime.
  const Arguments arguments = call.Make();
  const std::vector<Expectation> expected = Expectation::Of(arguments);
  return expected.empty() || !IsInexact(expected[0].exact().dtype);
}

}  // namespace

int64_t TestCall::Size() const {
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

Layout TestCall::LayoutOf(size_t input) const {
  if (!first_layout) return Layout::kDense;
  const Layout layout = kLayouts[(*first_layout + input) % kLayouts.size()];
  const bool constant = layout == Layout::kRepeated &&
                        shapes[input].value_or(Shape()).size() == 1;
  const bool ill_conditioned =
      (constant && Has(*op, TP_TRAIT_NEEDS_SPREAD)) ||
      (layout == Layout::kRepeated && Has(*op, TP_TRAIT_NEEDS_DIAGONAL));
  return ill_conditioned ? Layout::kDense : layout;
}

Arguments TestCall::Make() const {
  Arguments arguments = {op, {}, attrs};
  if (fill == Fill::kShifted) arguments.slack = kShiftedSlack;
  for (size_t i = 0; i < shapes.size(); ++i) {
    arguments.inputs.emplace_back();
    if (const std::optional<Shape>& shape = shapes[i]) {
      arguments.inputs.back() = Fitted(Values(*this, i, *shape), LayoutOf(i));
    }
  }
  if (Has(*op, TP_TRAIT_SORTED_INPUT) && dtype.code != kDLComplex) {
    std::optional<Array>& first = arguments.inputs[0];
    if (first) first = Download(Op("sort")({Upload(*first, Reference())}));
  }
  return arguments;
}

std::string TestCall::Text(const Arguments& arguments) const {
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

std::vector<TestCall> Samples(const TpOp& op, DLDataType dtype) {
  std::vector<TestCall> calls;
  bool any_small = false;
  for (size_t i = 0; const TpSample* sample = api->op_sample(&op, i); ++i) {
    TestCall call = FromSample(op, dtype, *sample);
    if (!IsAboutDtype(call)) continue;
    any_small = any_small || (call.Size() <= kSmall &&
                              !Expectation::Of(call.Make()).empty());
    calls.push_back(std::move(call));
  }
  if (!any_small) return {};
  std::ranges::stable_sort(calls, {}, &TestCall::Size);
  return calls;
}

std::vector<TestCall> Variations(const TestCall& sample, bool strided) {
  std::vector<TestCall> calls = {sample};
  if (sample.shapes.empty() || sample.Size() == 0) return calls;
  const auto vary = [&](Fill fill) -> TestCall& {
    calls.push_back(sample);
    calls.back().fill = fill;
    return calls.back();
  };
  const bool small = sample.Size() <= kSmall;
  const bool pointwise = IsPointwise(*sample.op);
  const bool real_floats =
      IsInexact(sample.dtype) && sample.dtype.code != kDLComplex;
  const bool specials =
      !IsInexact(sample.dtype) || (real_floats && !TruncatesFloats(sample) &&
                                   !Has(*sample.op, TP_TRAIT_FINITE_INPUTS));
  // Integer powers refuse negative exponents.
  const Fill plain = IsInexact(sample.dtype) ? Fill::kSigned : Fill::kPositive;

  if (small || sample.op->name == std::string_view("pow")) {
    vary(Fill::kPositive);
  }
  if (small && specials && (pointwise || !real_floats)) vary(Fill::kWide);
  if (small && real_floats && Has(*sample.op, TP_TRAIT_IGNORES_SHIFT)) {
    vary(Fill::kShifted);
  }
  if (specials && !pointwise) {
    if (real_floats) vary(Fill::kOneNan);
    vary(Fill::kOneGreatest);
    vary(Fill::kOneLeast);
  }
  if (specials && pointwise && sample.Size() == 1) {
    TestCall& pairs = vary(Fill::kAllPairs);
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
  return calls;
}

}  // namespace tp::conformance
