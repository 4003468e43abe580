#include "core/ops/signature.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/base/dtype.h"
#include "core/base/scanner.h"
#include "support/number_in.h"

namespace tensorplug {
namespace {

using tp::support::NumberIn;

constexpr std::pair<TpKind, const char*> kKindNames[] = {
    {TP_BOOL, "bool"},       {TP_INT, "int"},           {TP_FLOAT, "float"},
    {TP_INTS, "ints"},       {TP_DTYPE, "dtype"},       {TP_STRING, "str"},
    {TP_NUMBER, "number"},   {TP_OPERANDS, "operands"}, {TP_MASK, "mask"},
    {TP_INDICES, "indices"}, {TP_BYTES, "bytes"},
};

const char* KindName(TpKind kind) {
  for (const auto& [known, name] : kKindNames) {
    if (known == kind) return name;
  }
  return "of no known kind";
}

const char* Keep(Literals& literals, std::string_view text) {
  return literals.strings.emplace_front(text).c_str();
}

StatusOr<TpAttr> ParseList(Scanner& in, Literals& literals) {
  std::vector<int64_t>& list = literals.lists.emplace_front();
  while (!in.Accept(']')) {
    if (!list.empty()) TP_RETURN_IF_ERROR(in.Expect(','));
    Scanner before = in;
    const auto item = NumberIn<int64_t>(in.Word());
    if (!item) return before.Expected("an integer");
    list.push_back(*item);
  }
  return tp::Attr(list);
}

StatusOr<TpAttr> ParseLiteral(Scanner& in, Literals& literals) {
  if (in.Accept('[')) return ParseList(in, literals);
  if (in.SeesQuote()) {
    TP_ASSIGN_OR_RETURN(const std::string text, in.Quoted());
    return tp::Attr(Keep(literals, text));
  }
  Scanner before = in;
  const std::string_view word = in.Word();
  if (word == "None") return tp::Attr();
  if (word == "True" || word == "False") return tp::Attr(word == "True");
  if (const auto integer = NumberIn<int64_t>(word)) return tp::Attr(*integer);
  if (const auto real = NumberIn<double>(word)) return tp::Attr(*real);
  if (const auto dtype = DtypeNamed(word)) return tp::Attr(*dtype);
  return before.Expected("a value");
}

StatusOr<TpKind> ParseKind(Scanner& in) {
  if (!in.Accept(':')) return TP_OPERAND;
  Scanner before = in;
  const std::string_view word = in.Word();
  for (const auto& [kind, name] : kKindNames) {
    if (word == name) return kind;
  }
  return before.Expected("a type");
}

const TpParam* Named(const std::vector<const TpParam*>& params,
                     std::string_view name) {
  const auto found = std::ranges::find(params, name, &TpParam::name);
  return found != params.end() ? *found : nullptr;
}

Status ParseParam(Scanner& in, std::string_view name, uint32_t flags,
                  Signature& signature) {
  if (Named(signature.params, name) != nullptr) {
    return Invalid("parameter {} appears twice", name);
  }
  TpParam& param = signature.storage.emplace_front(TpParam{
      sizeof(TpParam), Keep(signature.literals, name), TP_OPERAND, flags});
  TP_ASSIGN_OR_RETURN(param.kind, ParseKind(in));
  if (in.Accept('=')) {
    param.flags |= TP_PARAM_OPTIONAL;
    TP_ASSIGN_OR_RETURN(param.default_value,
                        ParseLiteral(in, signature.literals));
  }
  if (const TpKind given = param.default_value.kind; given != TP_NONE) {
    if (param.kind >= TP_OPERAND) {
      return Invalid("{} is an input, so its default can only be None", name);
    }
    TP_RETURN_IF_ERROR(CheckKind(param, given));
  }
  auto& group = param.kind >= TP_OPERAND ? signature.inputs : signature.attrs;
  param.position = group.size();
  group.push_back(&param);
  signature.params.push_back(&param);
  signature.variadic |= param.kind == TP_OPERANDS;
  if (signature.variadic && signature.inputs.size() > 1) {
    return Invalid("an op with `operands` has no other input");
  }
  return OkStatus();
}

}  // namespace

StatusOr<Signature> ParseSignature(std::string_view text) {
  Scanner in(text);
  Signature signature;
  signature.name = Keep(signature.literals, in.Word());
  TP_RETURN_IF_ERROR(in.Expect('('));
  uint32_t flags = 0;
  for (bool first = true; !in.Accept(')'); first = false) {
    if (!first) TP_RETURN_IF_ERROR(in.Expect(','));
    Scanner before = in;
    const std::string_view word = in.Word();
    if (word == "/") {
      for (TpParam& param : signature.storage) {
        param.flags |= TP_PARAM_POSITIONAL_ONLY;
      }
    } else if (word == "*") {
      flags = TP_PARAM_KEYWORD_ONLY;
    } else if (IsName(word)) {
      TP_RETURN_IF_ERROR(ParseParam(in, word, flags, signature));
    } else {
      return before.Expected("a parameter");
    }
  }
  if (!in.AtEnd()) return in.Expected("the end");
  return signature;
}

StatusOr<Samples> ParseSamples(const Signature& signature,
                               std::string_view text) {
  Samples samples;
  for (Scanner in(text); !in.AtEnd();) {
    auto& shapes = samples.storage.emplace_front();
    auto& attrs = samples.storage.emplace_front(signature.attrs.size());
    while (!in.AtEnd() && !in.Accept(';')) {
      Scanner ahead = in;
      if (const TpParam* param = Named(signature.attrs, ahead.Word())) {
        in = ahead;
        TP_RETURN_IF_ERROR(in.Expect('='));
        TP_ASSIGN_OR_RETURN(attrs[param->position],
                            ParseLiteral(in, samples.literals));
        continue;
      }
      ahead = in;
      TP_ASSIGN_OR_RETURN(const TpAttr shape,
                          ParseLiteral(in, samples.literals));
      if (shape.kind != TP_INTS && shape.kind != TP_NONE) {
        return ahead.Expected("a shape or an attribute");
      }
      shapes.push_back(shape);
    }
    samples.list.push_back({sizeof(TpSample), shapes.data(), shapes.size(),
                            attrs.data(), attrs.size()});
  }
  return samples;
}

Status CheckKind(const TpParam& param, TpKind given) {
  const bool fits = param.kind == TP_NUMBER
                        ? given == TP_INT || given == TP_FLOAT
                        : given == param.kind ||
                              (given == TP_INT && (param.kind == TP_FLOAT ||
                                                   param.kind == TP_INTS));
  if (fits) return OkStatus();
  return Fail(TP_UNIMPLEMENTED, "{} must be {}, not {}", param.name,
              KindName(param.kind), KindName(given));
}

Status CheckAttr(const TpParam& param, const TpAttr& attr) {
  if (attr.kind == TP_DTYPE) return CheckDtype(attr.dtype);
  if ((attr.kind == TP_STRING && attr.string == nullptr) ||
      (attr.kind == TP_INTS && attr.ints.data == nullptr &&
       attr.ints.size > 0)) {
    return Invalid("{} is a null pointer", param.name);
  }
  return OkStatus();
}

}  // namespace tensorplug
