#include "core/device/spec.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "core/base/scanner.h"

namespace tensorplug {
namespace {

StatusOr<std::string> ParseName(Scanner& in) {
  Scanner before = in;
  std::string name = absl::AsciiStrToLower(std::string(in.Word()));
  if (!IsName(name)) return before.Expected("a name");
  return name;
}

Status ParseOption(Scanner& in, const std::string& name, Spec& spec) {
  std::string value;
  if (in.SeesQuote()) {
    TP_ASSIGN_OR_RETURN(value, in.Quoted());
  } else {
    value = in.Word();
    if (value.empty()) return in.Expected("a value for " + name);
  }
  if (!spec.options.emplace(name, std::move(value)).second) {
    return Invalid("option {} is given twice", name);
  }
  return OkStatus();
}

StatusOr<Spec> ParseAfterKind(Scanner& in, std::string kind, int depth) {
  if (depth > kMaxSpecDepth) {
    return Invalid("devices nest deeper than the limit of {}", kMaxSpecDepth);
  }
  Spec spec{.kind = std::move(kind)};
  if (in.Accept('(')) {
    while (!in.Sees(')')) {
      TP_ASSIGN_OR_RETURN(std::string name, ParseName(in));
      if (in.Accept('=')) {
        TP_RETURN_IF_ERROR(ParseOption(in, name, spec));
      } else {
        TP_ASSIGN_OR_RETURN(spec.components.emplace_back(),
                            ParseAfterKind(in, std::move(name), depth + 1));
      }
      if (!in.Accept(',')) break;
    }
    if (!in.Accept(')')) return in.Expected("',' or ')'");
  }
  if (in.Accept(':')) {
    Scanner before = in;
    if (!absl::SimpleAtoi(std::string(in.Word()), &spec.ordinal) ||
        spec.ordinal < 0) {
      return before.Expected("a device number");
    }
  }
  return spec;
}

StatusOr<Spec> ParseWhole(std::string_view text) {
  if (text.size() > kMaxSpecLength) {
    return Invalid("it is longer than the limit of {} bytes", kMaxSpecLength);
  }
  Scanner in(text);
  TP_ASSIGN_OR_RETURN(std::string kind, ParseName(in));
  TP_ASSIGN_OR_RETURN(Spec spec, ParseAfterKind(in, std::move(kind), 1));
  if (!in.AtEnd()) return in.Expected("the end");
  return spec;
}

std::string ValueText(const std::string& value) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '-';
  };
  if (!value.empty() && std::all_of(value.begin(), value.end(), plain)) {
    return value;
  }
  return '"' + absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"\"", "\\\""}}) +
         '"';
}

}  // namespace

StatusOr<Spec> ParseSpec(std::string_view text) {
  StatusOr<Spec> spec = ParseWhole(text);
  if (spec.ok()) return spec;
  return Prefixed(fmt::format("device spec `{:.200}`", text), spec.status());
}

std::string CanonicalName(const Spec& spec) {
  std::vector<std::string> arguments;
  arguments.reserve(spec.components.size() + spec.options.size());
  for (const Spec& component : spec.components) {
    arguments.push_back(CanonicalName(component));
  }
  for (const auto& [name, value] : spec.options) {
    arguments.push_back(name + "=" + ValueText(value));
  }
  if (arguments.empty()) return fmt::format("{}:{}", spec.kind, spec.ordinal);
  return fmt::format("{}({}):{}", spec.kind, absl::StrJoin(arguments, ", "),
                     spec.ordinal);
}

}  // namespace tensorplug
