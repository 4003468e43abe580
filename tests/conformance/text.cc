#include "tests/conformance/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace tp::conformance {
namespace {

// The length of the character that starts `text`, or 0 if none does.
size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  const size_t length = std::countl_one(lead);
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<uint32_t, 5> kLeast = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  const bool excluded = code == 0xfffe || code == 0xffff || code > 0x10ffff;
  return code < kLeast.at(length) || surrogate || excluded ? 0 : length;
}

}  // namespace

bool IsUtf8(std::string_view text) {
  while (!text.empty() && CharacterLength(text) > 0) {
    text.remove_prefix(CharacterLength(text));
  }
  return text.empty();
}

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text.front());
    const size_t length = CharacterLength(text);
    if (length == 0 || (lead < ' ' && lead != '\n' && lead != '\t')) {
      printable += fmt::format("\\x{:02x}", lead);
    } else {
      printable += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return printable;
}

}  // namespace tp::conformance
