#pragma once

#include <charconv>
#include <memory>
#include <optional>
#include <string_view>

namespace tp::support {

// Empty unless the whole word is a number that T holds.
template <typename T>
std::optional<T> NumberIn(std::string_view word) {
  T number = 0;
  const char* begin = std::to_address(word.begin());
  const auto [end, error] = std::from_chars(begin, begin + word.size(), number);
  if (error != std::errc() || end != begin + word.size()) return std::nullopt;
  return number;
}

}  // namespace tp::support
