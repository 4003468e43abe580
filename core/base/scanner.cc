#include "core/base/scanner.h"

#include <absl/strings/ascii.h>

#include <algorithm>

namespace tensorplug {

bool Scanner::AtEnd() {
  while (!rest_.empty() && absl::ascii_isspace(rest_.front())) {
    rest_.remove_prefix(1);
  }
  return rest_.empty();
}

bool Scanner::Sees(char symbol) { return !AtEnd() && rest_.front() == symbol; }

bool Scanner::Accept(char symbol) {
  if (!Sees(symbol)) return false;
  rest_.remove_prefix(1);
  return true;
}

Status Scanner::Expect(char symbol) {
  return Accept(symbol) ? OkStatus() : Expected(fmt::format("'{}'", symbol));
}

std::string_view Scanner::Word() {
  if (AtEnd()) return {};
  const std::string_view word =
      rest_.substr(0, rest_.find_first_of(" \t\r\n\"'()[],:;="));
  rest_.remove_prefix(word.size());
  return word;
}

StatusOr<std::string> Scanner::Quoted() {
  if (!SeesQuote()) return Expected("a quoted string");
  std::string text;
  for (size_t i = 1; i < rest_.size(); ++i) {
    if (rest_[i] == rest_.front()) {
      rest_.remove_prefix(i + 1);
      return text;
    }
    if (rest_[i] == '\\' && i + 1 < rest_.size()) ++i;
    text += rest_[i];
  }
  return Invalid("a quote is not closed");
}

Status Scanner::Expected(std::string_view expected) {
  if (AtEnd()) return Invalid("expected {} at the end", expected);
  return Invalid("expected {} at `{:.24}`", expected, rest_);
}

bool IsName(std::string_view word) {
  return !word.empty() && absl::ascii_islower(word.front()) &&
         std::all_of(word.begin(), word.end(), [](char c) {
           return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '_';
         });
}

}  // namespace tensorplug
