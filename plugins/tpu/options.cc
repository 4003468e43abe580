#include "plugins/tpu/options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <cstdlib>

#include "tensorplug/handles.hpp"

namespace tp::tpu {

std::string Normalized(std::string_view text) {
  std::string word(text);
  absl::AsciiStrToLower(&word);
  std::erase_if(word, absl::ascii_isspace);
  return word;
}

std::string Setting(const char* name, const char* otherwise) {
  const char* value = secure_getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

const char* ParsePrecision(const char* option) {
  const std::string word = option != nullptr ? Normalized(option) : "highest";
  if (word == "highest") return "HIGHEST";
  if (word == "high") return "HIGH";
  if (word == "medium") return "DEFAULT";
  throw Error(TP_INVALID_ARGUMENT,
              fmt::format("precision must be highest, high or medium, not "
                          "`{:.40}`",
                          option));
}

ClientOptions ParseClientOptions(const char* option) {
  ClientOptions options;
  if (option == nullptr) return options;
  for (const auto piece : absl::StrSplit(option, ',', absl::SkipWhitespace())) {
    const std::string item(absl::StripAsciiWhitespace(piece));
    const size_t sign = item.find('=');
    if (sign == 0 || sign == std::string::npos) {
      throw Error(TP_INVALID_ARGUMENT,
                  fmt::format("options must be a list of name=value, but has "
                              "`{:.40}`",
                              item));
    }
    std::string value = item.substr(sign + 1);
    absl::StripAsciiWhitespace(&value);
    const std::string name = Normalized(item.substr(0, sign));
    if (!options.emplace(name, std::move(value)).second) {
      throw Error(TP_INVALID_ARGUMENT, "options has " + name + " twice");
    }
  }
  return options;
}

std::vector<pjrt::NamedValue> NamedValues(const ClientOptions& options) {
  std::vector<pjrt::NamedValue> values;
  for (const auto& [name, text] : options) {
    pjrt::NamedValue value = {.struct_size = sizeof value,
                              .name = name.data(),
                              .name_size = name.size(),
                              .value_size = 1};
    if (const std::string word = Normalized(text);
        word == "true" || word == "false") {
      value.type = pjrt::NamedValue_kBool;
      value.bool_value = word == "true";
    } else if (absl::SimpleAtoi(text, &value.int64_value)) {
      value.type = pjrt::NamedValue_kInt64;
    } else if (absl::SimpleAtof(text, &value.float_value)) {
      value.type = pjrt::NamedValue_kFloat;
    } else {
      value.type = pjrt::NamedValue_kString;
      value.string_value = text.data();
      value.value_size = text.size();
    }
    values.push_back(value);
  }
  return values;
}

void CheckOrdinal(int32_t ordinal, size_t count, std::string_view owner) {
  if (static_cast<size_t>(ordinal) < count) return;
  throw Error(TP_INVALID_ARGUMENT, fmt::format("{} has {} device{}", owner,
                                               count, count == 1 ? "" : "s"));
}

}  // namespace tp::tpu
