#include "tests/conformance/test_call.h"

#include <fmt/format.h>

#include <algorithm>

namespace tp::conformance {
namespace {

std::span<const TpParam* const> ParamsOf(const TpOp& op) {
  return {op.params, op.num_params};
}

bool IsInput(const TpParam* param) { return param->kind >= TP_OPERAND; }

bool IsOperand(const TpParam* param) {
  return param->kind == TP_OPERAND || param->kind == TP_OPERANDS;
}

const TpParam* AttrParam(const TpOp& op, std::string_view name) {
  for (const TpParam* param : ParamsOf(op)) {
    if (!IsInput(param) && param->name == name) return param;
  }
  return nullptr;
}

// How many places of input 0 an index can name.
int64_t IndexRange(const TestCall& call) {
  // For a plugin's own op, a sample promises only that 0 and 1 are valid.
  if (!support::IsBuiltIn(*call.op)) return 2;
  const Shape shape = call.shapes[0].value_or(Shape());
  TpAttr axis = call.Get("axis");
  if (const TpParam* param = AttrParam(*call.op, "axis");
      param != nullptr && axis.kind == TP_NONE) {
    axis = param->default_value;
  }
  if (axis.kind != TP_INT) return CountOf(shape);
  const int64_t first = axis.i < 0 ? axis.i + std::ssize(shape) : axis.i;
  const TpAttr count = call.Get("count");
  const int64_t end = first + (count.kind == TP_INT ? count.i : 1);
  if (first < 0 || end < first || end > std::ssize(shape)) return 0;
  return CountOf({shape.begin() + first, shape.begin() + end});
}

Array Values(const TestCall& call, size_t input, const Shape& shape,
             DLDataType index_dtype) {
  const TpParam& param = call.InputParam(input);
  Source source = {call.fill, input, call.skip,
                   input == 0 && Has(*call.op, TP_TRAIT_CONDITIONED_INPUT)};
  switch (param.kind) {
    case TP_MASK:
      return Mask(source, shape);
    case TP_BYTES:
      return Noise(kDtypeOf<uint8_t>, shape, call.skip + input);
    case TP_INDICES:
      // The integer input of an op that creates a tensor is a random seed.
      if ((call.op->flags & TP_OP_CREATES) != 0) {
        return Noise(index_dtype, shape, call.skip);
      }
      return Indices(source, index_dtype, shape, IndexRange(call));
    default:
      // Of the ops that need finite inputs, only attention may have elements
      // hidden, and only in its bias, which comes after the first four inputs.
      if ((source.fill == Fill::kMasked || source.fill == Fill::kHidden) &&
          Has(*call.op, TP_TRAIT_FINITE_INPUTS) && input < 4) {
        source.fill = Fill::kSigned;
      }
      return Operand(source, call.dtype, shape);
  }
}

TestCall FromSample(const TpOp& op, DLDataType dtype, const TpSample& sample) {
  TestCall call(op, dtype);
  for (const TpAttr& shape : std::span(sample.shapes, sample.num_inputs)) {
    call.shapes.emplace_back();
    if (shape.kind == TP_INTS) {
      call.shapes.back().emplace(IntsOf(shape).begin(), IntsOf(shape).end());
    }
  }
  for (size_t i = 0; i < sample.num_attrs; ++i) {
    if (sample.attrs[i].kind != TP_NONE) call.attrs[i] = Attr(sample.attrs[i]);
  }
  return call;
}

// The dtype of the first result on the reference, or nothing if the op refuses
// the call.
std::optional<DLDataType> ResultDtype(const TestCall& call) {
  try {
    return call.Expect(call.Make()).exact(0)->dtype;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Whether the call says something about the device's handling of its dtype.
bool IsAboutDtype(const TestCall& call) {
  const TpAttr requested = call.Get("dtype");
  if (!HasOperands(*call.op)) {
    if (requested.kind == TP_DTYPE) return call.dtype == requested.dtype;
    return call.dtype == kDtypeOf<bool>;
  }
  if (requested.kind == TP_DTYPE || IsInexact(call.dtype) ||
      call.Size() > kSmall) {
    return true;
  }
  // An op on floats gets its integers converted by the runtime.
  return !IsInexact(ResultDtype(call).value_or(call.dtype));
}

}  // namespace

OwnedAttr::OwnedAttr(const Attr& attr) : attr_(attr) {
  if (attr.kind == TP_STRING) string_ = attr.string;
  if (attr.kind == TP_INTS) {
    ints_.assign(IntsOf(attr).begin(), IntsOf(attr).end());
  }
}

TpAttr OwnedAttr::get() const {
  if (attr_.kind == TP_STRING) return Attr(string_.c_str());
  if (attr_.kind == TP_INTS) return Attr(ints_);
  return attr_;
}

TestCall::TestCall(const TpOp& op, DLDataType dtype)
    : op(&op),
      dtype(dtype),
      attrs(op.num_params - std::ranges::count_if(ParamsOf(op), IsInput)) {
  for (const TpParam* param : ParamsOf(op)) {
    if (param->kind == TP_DTYPE && !HasOperands(op)) Set(param->name, dtype);
  }
}

bool TestCall::Set(std::string_view name, const Attr& value) {
  const TpParam* param = AttrParam(*op, name);
  if (param != nullptr) attrs[param->position] = value;
  return param != nullptr;
}

TpAttr TestCall::Get(std::string_view name) const {
  const TpParam* param = AttrParam(*op, name);
  return param != nullptr ? attrs[param->position].get() : TpAttr{};
}

std::vector<TpAttr> TestCall::Attrs() const {
  std::vector<TpAttr> borrowed(attrs.size());
  std::ranges::transform(attrs, borrowed.begin(), &OwnedAttr::get);
  return borrowed;
}

const TpParam& TestCall::InputParam(size_t input) const {
  for (const TpParam* param : ParamsOf(*op)) {
    if (IsInput(param) &&
        (param->position == input || param->kind == TP_OPERANDS)) {
      return *param;
    }
  }
  throw Error(TP_INVALID_ARGUMENT,
              fmt::format("{} has no input {}", op->name, input + 1));
}

int64_t TestCall::Size() const {
  int64_t size = 0;
  for (const std::optional<Shape>& shape : shapes) {
    if (shape) size = std::max(size, CountOf(*shape));
  }
  if (const TpAttr shape = Get("shape"); shape.kind == TP_INTS) {
    size =
        std::max(size, CountOf({IntsOf(shape).begin(), IntsOf(shape).end()}));
  }
  return size;
}

Layout TestCall::LayoutOf(size_t input) const {
  if (!first_layout) return Layout::kDense;
  const Layout layout = kLayouts[(*first_layout + input) % kLayouts.size()];
  const bool needs_distinct_rows =
      Has(*op, TP_TRAIT_CONDITIONED_INPUT | TP_TRAIT_SORTED_INPUT);
  return layout == Layout::kRepeated && needs_distinct_rows ? Layout::kDense
                                                            : layout;
}

size_t TestCall::SourceOf(size_t input) const {
  for (size_t i = 0; aliased && shapes[input] && i < input; ++i) {
    if (shapes[i] == shapes[input] && IsOperand(&InputParam(i)) &&
        IsOperand(&InputParam(input))) {
      return i;
    }
  }
  return input;
}

Inputs TestCall::Make(DLDataType index_dtype) const {
  Inputs inputs(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    const std::optional<Shape>& shape = shapes[i];
    if (!shape) continue;
    if (SourceOf(i) != i) {
      inputs[i] = inputs[SourceOf(i)];
      continue;
    }
    Array values = Fitted(Values(*this, i, *shape, index_dtype), LayoutOf(i));
    // Input 0 is sorted, or else input 2 sorts it.
    const bool has_sorter = shapes.size() > 2 && shapes[2];
    if (Has(*op, TP_TRAIT_SORTED_INPUT) && i == (has_sorter ? 2 : 0)) {
      const Tensor first = Upload(inputs[0].value_or(values), Reference());
      const Op sort(has_sorter ? "argsort" : "sort");
      values = Cast(Download(sort({first})), values.dtype);
    }
    inputs[i] = std::move(values);
  }
  return inputs;
}

support::Expectation TestCall::Expect(const Inputs& inputs) const {
  std::vector<Tensor> tensors;
  for (const std::optional<Array>& input : inputs) {
    tensors.push_back(input ? Upload(*input, Reference()) : Tensor());
  }
  return {Reference(), *op, std::move(tensors), Attrs()};
}

std::string TestCall::Text(const Inputs& inputs) const {
  constexpr size_t kMostShown = 8;
  constexpr std::string_view kNewLine = "\n            ";
  std::string text = op->name;
  for (const TpParam* param : ParamsOf(*op)) {
    if (IsInput(param) || Get(param->name).kind == TP_NONE) continue;
    text +=
        fmt::format(" {}={}", param->name, support::AttrText(Get(param->name)));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i == kMostShown) {
      return fmt::format("{}{}and {} more", text, kNewLine, inputs.size() - i);
    }
    const std::optional<Array>& input = inputs[i];
    if (!input) continue;
    text += fmt::format("{}{} = {}", kNewLine, InputParam(i).name,
                        ArrayText(*input, CopiesOf(i)));
    if (i == 0 && leading_zeros > 0)
      text += fmt::format(", after {} slices of zeros", leading_zeros);
    if (first_layout) text += fmt::format(", {}", LayoutName(LayoutOf(i)));
    if (Donates(i)) text += ", donated";
    if (SourceOf(i) != i) text += ", the same tensor";
  }
  return text;
}

std::vector<TestCall> Samples(const TpOp& op, DLDataType dtype) {
  std::vector<TestCall> calls;
  bool any_small = false;
  for (size_t i = 0; const TpSample* sample = api->op_sample(&op, i); ++i) {
    TestCall call = FromSample(op, dtype, *sample);
    if (!IsAboutDtype(call)) continue;
    any_small = any_small || (call.Size() <= kSmall && ResultDtype(call));
    calls.push_back(std::move(call));
  }
  if (!any_small) return {};
  std::ranges::stable_sort(calls, {}, &TestCall::Size);
  return calls;
}

}  // namespace tp::conformance
