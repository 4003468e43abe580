#include "support/call_text.h"

#include <algorithm>
#include <cctype>

namespace tp::support {
namespace {

// With a point if it would otherwise be read as an integer.
std::string FloatText(double number) {
  const std::string text = Shortest(number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// Double quotes need no escape inside the single ones of ShellWord.
std::string Quoted(std::string_view string) {
  std::string text = "\"";
  for (const char c : string) {
    if (c == '"' || c == '\\') text += '\\';
    text += c;
  }
  return text + '"';
}

}  // namespace

std::string ShapeText(Ints shape) {
  std::string text;
  for (const int64_t dim : shape) {
    text += (text.empty() ? "" : ", ") + std::to_string(dim);
  }
  return "[" + text + "]";
}

std::string AttrText(const TpAttr& attr) {
  switch (attr.kind) {
    case TP_BOOL:
      return attr.i != 0 ? "True" : "False";
    case TP_INT:
      return std::to_string(attr.i);
    case TP_FLOAT:
      return FloatText(attr.f);
    case TP_INTS:
      return ShapeText(IntsOf(attr));
    case TP_DTYPE:
      return api->dtype_name(attr.dtype);
    case TP_STRING:
      return Quoted(attr.string);
    default:
      return "None";
  }
}

std::string ShellWord(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_./:+-").find(static_cast<char>(c)) !=
               std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) {
    return std::string(text);
  }
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? "'\\''" : std::string(1, c);
  return word + "'";
}

}  // namespace tp::support
