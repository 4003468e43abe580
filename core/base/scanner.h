#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"

namespace tensorplug {

// Reads the tokens of device specs and op signatures, skipping spaces.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool AtEnd();
  bool Sees(char symbol);
  // Takes `symbol` if it comes next.
  bool Accept(char symbol);
  Status Expect(char symbol);
  // Takes a run of characters up to a space, a quote or one of ()[],:;=.
  std::string_view Word();
  bool SeesQuote() { return Sees('"') || Sees('\''); }
  // Takes a quoted string, in which a backslash keeps the next character.
  StatusOr<std::string> Quoted();
  // An error saying that `expected` does not come next.
  Status Expected(std::string_view expected);

 private:
  std::string_view rest_;
};

// Whether `word` is a lower-case letter, then such letters, digits and
// underscores.
bool IsName(std::string_view word);

}  // namespace tensorplug
