#include "tests/conformance/options.h"

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <cmath>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <type_traits>

namespace tp::conformance {
namespace {

template <typename T>
T Positive(std::string_view option, std::string_view text) {
  T number = 0;
  const char* begin = std::to_address(text.begin());
  const char* end = begin + text.size();
  if (std::from_chars(begin, end, number).ptr != end ||
      !std::isfinite(number) || number <= 0) {
    throw std::invalid_argument(
        fmt::format("{} takes a positive {}number, not '{}'", option,
                    std::is_integral_v<T> ? "whole " : "", text));
  }
  return number;
}

// As a GoogleTest filter. No case has a capital, a space or a comma in its
// name.
std::string Filter(std::string_view patterns) {
  std::string filter;
  for (const unsigned char c : patterns) {
    if (std::isspace(c) == 0) filter += c == ',' ? ':' : std::tolower(c);
  }
  return filter;
}

void AddTarget(std::string_view word, Target& target) {
  const bool is_file = word.find('(') == std::string_view::npos
                           ? word.find_first_of("./") != std::string_view::npos
                           : word.ends_with(".so") || word.ends_with(".py");
  std::string& place = is_file ? target.file : target.spec;
  if (!place.empty()) {
    throw std::invalid_argument(fmt::format(
        "checks one device at a time, but got '{}' and '{}'", place, word));
  }
  place = word;
}

}  // namespace

Options ParseOptions(std::span<char*> words) {
  Options options;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    const std::string_view option = word.substr(0, word.find('='));
    const auto value = [&]() -> std::string_view {
      if (option != word) return word.substr(option.size() + 1);
      if (++i < words.size()) return words[i];
      throw std::invalid_argument(fmt::format("{} needs a value", option));
    };
    if (!word.starts_with('-')) {
      AddTarget(word, options.target);
    } else if (word == "--help" || word == "-h") {
      options.help = true;
    } else if (word == "--list") {
      options.list = true;
    } else if (option == "--only") {
      options.only = Filter(value());
    } else if (word == "--thorough") {
      options.target.thorough = true;
    } else if (option == "--seed") {
      const std::string_view seed = value();
      options.target.seed = seed == "0" ? 0 : Positive<uint64_t>(option, seed);
    } else if (option == "--shapes") {
      options.target.shapes = value();
      if (options.target.shapes.find_first_not_of(" \n") == std::string::npos) {
        throw std::invalid_argument("--shapes takes a call, such as '[2, 3]'");
      }
    } else if (option == "--junit") {
      options.junit = value();
      if (options.junit.ends_with(".so") || options.junit.ends_with(".py")) {
        throw std::invalid_argument(fmt::format(
            "--junit would overwrite '{}'; name an XML file", options.junit));
      }
    } else if (option == "--timeout") {
      options.timeout = Positive<double>(option, value());
    } else if (option == "--max-failures") {
      options.max_failures = Positive<int>(option, value());
    } else {
      throw std::invalid_argument(fmt::format("unknown option {}", word));
    }
  }
  if (!options.help && options.target.file.empty() &&
      options.target.spec.empty()) {
    throw std::invalid_argument("name a plugin's file or a device's spec");
  }
  if (!options.target.shapes.empty() && !options.only.starts_with("op.")) {
    throw std::invalid_argument(
        "--shapes needs an op, as in --only op.matmul/float32");
  }
  if (options.list && !options.junit.empty()) {
    throw std::invalid_argument(
        "--list runs no case, so --junit has no results");
  }
  return options;
}

}  // namespace tp::conformance
