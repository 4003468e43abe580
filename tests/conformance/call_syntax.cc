#include "tests/conformance/call_syntax.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

namespace tp::conformance {
namespace {

template <typename T>
std::optional<T> NumberIn(std::string_view word) {
  T number = 0;
  const char* begin = std::to_address(word.begin());
  const auto [end, error] = std::from_chars(begin, begin + word.size(), number);
  if (error != std::errc() || end != begin + word.size()) return std::nullopt;
  return number;
}

class CallParser {
 public:
  explicit CallParser(std::string_view text) : rest_(text) {}

  bool AtEnd() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \n"), rest_.size()));
    return rest_.empty();
  }

  // Reads up to the end, or past a semicolon.
  void Read(TestCall& call) {
    while (!AtEnd() && !Takes(";")) {
      if (Takes("[")) {
        ReadShape(call);
      } else if (Takes("None")) {
        call.shapes.emplace_back();
      } else {
        const std::string_view name = Word();
        if (!Takes("=")) Expected("a shape such as [2, 3], or name=value");
        if (!call.Set(name, Value().get())) {
          throw std::invalid_argument(
              fmt::format("{} has no attribute '{}'", call.op->name, name));
        }
      }
    }
  }

 private:
  [[noreturn]] void Expected(std::string_view what) const {
    throw std::invalid_argument(
        rest_.empty() ? fmt::format("expected {} at the end", what)
                      : fmt::format("expected {} before '{}'", what, rest_));
  }

  bool Takes(std::string_view token) {
    if (AtEnd() || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view Word() {
    AtEnd();
    const std::string_view word =
        rest_.substr(0, rest_.find_first_of(" \n,;=*[]"));
    rest_.remove_prefix(word.size());
    return word;
  }

  int64_t Integer() {
    const std::string_view before = rest_;
    if (const auto number = NumberIn<int64_t>(Word())) return *number;
    rest_ = before;
    Expected("a whole number");
  }

  // Reads the rest of a list, past its bracket.
  void ReadList(Shape& list) {
    while (!Takes("]")) {
      if (!list.empty() && !Takes(",")) Expected("',' or ']'");
      list.push_back(Integer());
    }
  }

  void ReadShape(TestCall& call) {
    constexpr double kMostElements = 0x1p40;
    Shape shape;
    if (!AtEnd() && !rest_.starts_with(']')) shape.push_back(Integer());
    double count = 1;
    if (!shape.empty() && call.shapes.size() < 64 && Takes("*")) {
      call.copies = std::exchange(shape[0], Integer());
      call.copied |= uint64_t{1} << call.shapes.size();
      count = static_cast<double>(call.copies);
    }
    ReadList(shape);
    for (const int64_t length : shape) {
      count *= static_cast<double>(std::max<int64_t>(length, 1));
      if (length < 0 || call.copies < 1 || count > kMostElements) {
        throw std::invalid_argument(ShapeText(shape) +
                                    " is negative or too large");
      }
    }
    call.shapes.emplace_back(std::move(shape));
  }

  std::string Quoted(std::string_view quote) {
    std::string text;
    for (; !rest_.starts_with(quote); rest_.remove_prefix(1)) {
      if (rest_.starts_with('\\')) rest_.remove_prefix(1);
      if (rest_.empty()) Expected("a closing quote");
      text += rest_.front();
    }
    rest_.remove_prefix(1);
    return text;
  }

  Literal Value() {
    if (Takes("[")) {
      Shape list;
      ReadList(list);
      return Attr(list);
    }
    for (const char* quote : {"'", "\""}) {
      if (Takes(quote)) return Attr(Quoted(quote).c_str());
    }
    const std::string_view word = Word();
    if (word == "None") return {};
    if (word == "True" || word == "False") return Attr(word == "True");
    if (const auto number = NumberIn<int64_t>(word)) return Attr(*number);
    if (const auto number = NumberIn<double>(word)) return Attr(*number);
    DLDataType dtype{};
    for (size_t i = 0; api->dtype_at(i, &dtype); ++i) {
      if (word == api->dtype_name(dtype)) return Attr(dtype);
    }
    throw std::invalid_argument(fmt::format(
        "'{}' is no number, list, dtype, True, False or quoted string", word));
  }

  std::string_view rest_;
};

}  // namespace

std::vector<TestCall> ParseCalls(const TpOp& op, DLDataType dtype,
                                 std::string_view text) {
  std::vector<TestCall> calls;
  for (CallParser parser(text); !parser.AtEnd();) {
    parser.Read(calls.emplace_back(op, dtype));
  }
  return calls;
}

}  // namespace tp::conformance
