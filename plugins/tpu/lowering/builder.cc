#include "plugins/tpu/lowering/builder.h"

#include <absl/strings/str_join.h>
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "plugins/tpu/lowering/dtypes.h"
#include "plugins/tpu/lowering/stablehlo.h"

namespace tp::tpu {
namespace {

template <typename Range, typename Text>
std::string Join(const Range& items, Text text) {
  return absl::StrJoin(items, ", ", [&](std::string* out, const auto& item) {
    *out += std::invoke(text, item);
  });
}

std::string TypeText(const Type& type) {
  std::string text = "tensor<";
  for (const int64_t dim : type.shape) text += std::to_string(dim) + "x";
  return text + Describe(type.dtype).mlir + ">";
}

std::string Declaration(const Value& value) {
  return value.name + ": " + TypeText(value);
}

}  // namespace

int64_t Type::size() const {
  // Unsigned, since the other dimensions of an empty tensor may be any size.
  return std::reduce(shape.begin(), shape.end(), uint64_t{1},
                     std::multiplies<uint64_t>());
}

std::string List(Ints values) { return absl::StrJoin(values, ", "); }

Value Builder::Fresh(Type type) {
  return {std::move(type), this, fmt::format("%{}", count_++)};
}

Value Builder::Argument(Type type) {
  return arguments_.emplace_back(Fresh(std::move(type)));
}

Value Builder::NumberArgument(DLDataType dtype, int64_t value) {
  module_.numbers.emplace_back(dtype, value);
  return Argument({dtype});
}

Value Builder::ZeroArgument(DLDataType dtype) {
  const auto zero = std::ranges::find(zeros_, dtype, &Value::dtype);
  return zero != zeros_.end() ? *zero
                              : zeros_.emplace_back(NumberArgument(dtype, 0));
}

Values Builder::Emit(std::string_view op, const Values& inputs,
                     const std::vector<Type>& results, std::string_view attrs,
                     std::string_view region) {
  Values values;
  for (const Type& type : results) values.push_back(Fresh(type));
  body_ += indent_;
  if (!values.empty()) body_ += Join(values, &Value::name) + " = ";
  body_ += fmt::format("\"{}\"({})", op, Join(inputs, &Value::name));
  if (!region.empty()) body_ += fmt::format(" ({})", region);
  if (!attrs.empty()) body_ += fmt::format(" {{{}}}", attrs);
  body_ += fmt::format(" : ({}) -> ({})\n", Join(inputs, TypeText),
                       Join(results, TypeText));
  return values;
}

std::string Builder::Region(const std::vector<DLDataType>& parameters,
                            const std::function<Values(const Values&)>& body) {
  Values scalars;
  for (const DLDataType dtype : parameters) scalars.push_back(Fresh({dtype}));
  std::string outer = std::exchange(body_, "");
  std::string outer_indent = std::exchange(indent_, indent_ + "  ");
  Emit("stablehlo.return", body(scalars), {});
  indent_ = std::move(outer_indent);
  return fmt::format("{{\n{0}^bb0({1}):\n{2}{0}}}", indent_,
                     Join(scalars, Declaration),
                     std::exchange(body_, std::move(outer)));
}

void Builder::Begin(const char* origin) {
  module_.notes.push_back({body_.size(), origin != nullptr ? origin : ""});
}

void Builder::Require(const Value& broken, const Value& value, TpCode code,
                      std::string message) {
  if (module_.requirements.empty()) {
    broken_ = value_ = Integer(*this, kInt64, 0);
  }
  module_.requirements.push_back(
      {code, std::move(message), module_.notes.back().origin});
  const Value is_first = broken & (broken_ == 0);
  value_ = Select(is_first, Convert(value, kInt64), value_);
  broken_ = Select(is_first, Like(broken_, std::ssize(module_.requirements)),
                   broken_);
}

Value Builder::Failed() const { return broken_ != 0; }

Module Builder::Finish(Values results, const int32_t* replaces) && {
  std::vector<std::string> parameters;
  for (const Value& argument : arguments_) {
    parameters.push_back(Declaration(argument));
  }
  for (size_t i = 0; replaces != nullptr && i < results.size(); ++i) {
    if (replaces[i] == TP_NO_VALUE) continue;
    parameters[replaces[i]] +=
        fmt::format(" {{tf.aliasing_output = {} : i32}}", i);
  }
  if (!module_.requirements.empty()) {
    Begin("the report of broken requirements");
    results.push_back(Concat({Reshape(broken_, {1}), Reshape(value_, {1})}, 0));
  }
  Emit("func.return", results, {});
  const std::string heading =
      fmt::format("func.func @main({}) -> ({}) {{\n",
                  absl::StrJoin(parameters, ", "), Join(results, TypeText));
  module_.code = heading + body_ + "}\n";
  for (Module::Note& note : module_.notes) note.offset += heading.size();
  return std::move(module_);
}

}  // namespace tp::tpu
