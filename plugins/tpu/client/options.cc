#include "plugins/tpu/client/options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <cstdlib>
#include <utility>

#include "tensorplug/handles.hpp"

namespace tp::tpu {
namespace {

// XLA refuses a value of another type than it wants. These are its options
// whose values may look like another type.
constexpr std::pair<std::string_view, int> kOptionTypes[] = {
    {"memory_fraction", pjrt::NamedValue_kFloat},
    {"memory_fraction_policy", pjrt::NamedValue_kString},
    {"visible_devices", pjrt::NamedValue_kInt64List},
};

int TypeOfOption(const std::string& name, const std::string& text) {
  for (const auto& [known, type] : kOptionTypes) {
    if (name == known) return type;
  }
  const std::string word = Normalized(text);
  if (word == "true" || word == "false") return pjrt::NamedValue_kBool;
  if (word.starts_with('[')) return pjrt::NamedValue_kInt64List;
  if (int64_t integer; absl::SimpleAtoi(text, &integer)) {
    return pjrt::NamedValue_kInt64;
  }
  if (float real; absl::SimpleAtof(text, &real)) return pjrt::NamedValue_kFloat;
  return pjrt::NamedValue_kString;
}

Error BadOption(std::string_view name, const char* wanted,
                std::string_view text) {
  return {TP_INVALID_ARGUMENT,
          fmt::format("the option {:.40} takes {}, not `{:.40}`", name, wanted,
                      text)};
}

}  // namespace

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
  std::string* list = nullptr;  // The last value, if it is one.
  for (const auto piece : absl::StrSplit(option, ',', absl::SkipWhitespace())) {
    const std::string item(absl::StripAsciiWhitespace(piece));
    const size_t sign = item.find('=');
    if (sign == std::string::npos && list != nullptr) {
      *list += "," + item;
      continue;
    }
    if (sign == 0 || sign == std::string::npos) {
      throw Error(TP_INVALID_ARGUMENT,
                  fmt::format("options must be a list of name=value, but has "
                              "`{:.40}`",
                              item));
    }
    std::string value = item.substr(sign + 1);
    absl::StripAsciiWhitespace(&value);
    const std::string name = Normalized(item.substr(0, sign));
    if (!options.emplace(name, value).second) {
      throw Error(TP_INVALID_ARGUMENT, "options has " + name + " twice");
    }
    const bool is_list =
        TypeOfOption(name, value) == pjrt::NamedValue_kInt64List;
    list = is_list ? &options[name] : nullptr;
  }
  return options;
}

std::vector<int64_t> ParseList(std::string_view name, std::string_view text) {
  std::string items(text);
  if (items.starts_with('[') && items.ends_with(']')) {
    items = items.substr(1, items.size() - 2);
  }
  std::vector<int64_t> list;
  for (const auto item : absl::StrSplit(items, ',')) {
    if (!absl::SimpleAtoi(item, &list.emplace_back())) {
      throw BadOption(name, "a list of integers", text);
    }
  }
  return list;
}

std::vector<pjrt::NamedValue> NamedValues(
    const ClientOptions& options, std::deque<std::vector<int64_t>>& lists) {
  std::vector<pjrt::NamedValue> values;
  for (const auto& [name, text] : options) {
    pjrt::NamedValue value = {.struct_size = sizeof value,
                              .name = name.data(),
                              .name_size = name.size(),
                              .type = TypeOfOption(name, text),
                              .value_size = 1};
    switch (value.type) {
      case pjrt::NamedValue_kBool:
        value.bool_value = Normalized(text) == "true";
        break;
      case pjrt::NamedValue_kInt64:
        value.int64_value = ParseList(name, text)[0];
        break;
      case pjrt::NamedValue_kFloat:
        if (!absl::SimpleAtof(text, &value.float_value)) {
          throw BadOption(name, "a number", text);
        }
        break;
      case pjrt::NamedValue_kInt64List:
        value.int64_array_value =
            lists.emplace_back(ParseList(name, text)).data();
        value.value_size = lists.back().size();
        break;
      default:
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
