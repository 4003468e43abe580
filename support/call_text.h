// Writes the parts of a call as call_syntax.h reads them, for reports and for
// the commands that a report suggests.

#pragma once

#include <array>
#include <charconv>
#include <string>
#include <string_view>

#include "tensorplug/handles.hpp"

namespace tp::support {

// The shortest text that gives the number back.
template <typename T>
std::string Shortest(T number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), number).ptr};
}

// As "[2, 3]".
std::string ShapeText(Ints shape);

std::string AttrText(const TpAttr& attr);

// As one word of a shell command.
std::string ShellWord(std::string_view text);

}  // namespace tp::support
