#include "support/call_syntax.h"

#include <algorithm>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "support/number_in.h"

namespace tp::support {
namespace {

class CallParser {
 public:
  CallParser(const TpOp& op, std::string_view text) : op_(op), rest_(text) {}

  bool AtEnd() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \n"), rest_.size()));
    return rest_.empty();
  }

  // Reads up to the end, or past a semicolon.
  WrittenCall Read() {
    WrittenCall call;
    for (const TpParam* param : std::span(op_.params, op_.num_params)) {
      if (param->kind < TP_OPERAND) call.attrs.emplace_back();
    }
    std::optional<DLDataType> dtype;
    while (!AtEnd() && !Takes(";")) {
      if (Takes(",") || Takes("@")) continue;
      const std::string_view start = rest_;
      if (const auto closing = Bracket()) {
        call.inputs.emplace_back(Input(dtype, *closing));
      } else if (Takes("None")) {
        call.inputs.emplace_back();
      } else if (const std::string_view word = Word(); Takes("=")) {
        const size_t position = PositionOf(word);
        call.attrs[position] = Value(call);
        call.attrs_text += ' ';
        call.attrs_text += start.substr(0, start.size() - rest_.size());
      } else if (dtype = DtypeNamed(word); !dtype) {
        rest_ = start;
        Expected("a shape such as [2, 3], or name=value");
      }
    }
    return call;
  }

 private:
  [[noreturn]] void Expected(std::string_view what) const {
    throw std::invalid_argument("expected " + std::string(what) +
                                (rest_.empty()
                                     ? " at the end"
                                     : " before '" + std::string(rest_) + "'"));
  }

  size_t PositionOf(std::string_view attribute) const {
    for (const TpParam* param : std::span(op_.params, op_.num_params)) {
      if (param->kind < TP_OPERAND && param->name == attribute) {
        return param->position;
      }
    }
    throw std::invalid_argument(std::string(op_.name) + " has no attribute '" +
                                std::string(attribute) + "'");
  }

  bool Takes(std::string_view token) {
    if (AtEnd() || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view Word() {
    AtEnd();
    const std::string_view word =
        rest_.substr(0, rest_.find_first_of(" \n,;=*[]()"));
    rest_.remove_prefix(word.size());
    return word;
  }

  int64_t Integer() {
    const std::string_view before = rest_;
    if (const auto number = NumberIn<int64_t>(Word())) return *number;
    rest_ = before;
    Expected("a whole number");
  }

  // Reads an opening bracket, and gives the one that closes it.
  std::optional<std::string_view> Bracket() {
    if (Takes("[")) return "]";
    if (Takes("(")) return ")";
    return std::nullopt;
  }

  // Reads the rest of a list, past its bracket.
  void ReadList(std::vector<int64_t>& list, std::string_view closing) {
    while (!Takes(closing)) {
      if (!list.empty() && !Takes(",")) {
        Expected("',' or '" + std::string(closing) + "'");
      }
      if (!list.empty() && Takes(closing)) return;
      list.push_back(Integer());
    }
  }

  WrittenInput Input(std::optional<DLDataType> dtype,
                     std::string_view closing) {
    constexpr double kMostElements = 0x1p40;
    const std::string_view start = rest_;
    WrittenInput input = {.dtype = dtype};
    if (!AtEnd() && !rest_.starts_with(closing)) {
      input.shape.push_back(Integer());
      if (Takes("*")) input.copies = std::exchange(input.shape[0], Integer());
    }
    ReadList(input.shape, closing);
    auto count = static_cast<double>(input.copies);
    for (const int64_t length : input.shape) {
      count *= static_cast<double>(std::max<int64_t>(length, 1));
      if (length < 0 || input.copies < 1 || count > kMostElements) {
        throw std::invalid_argument(
            "[" + std::string(start.substr(0, start.size() - rest_.size())) +
            " is negative or too large");
      }
    }
    return input;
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

  TpAttr Value(WrittenCall& call) {
    if (const auto closing = Bracket()) {
      const auto list = std::make_shared<std::vector<int64_t>>();
      call.storage.push_back(list);
      ReadList(*list, *closing);
      return Attr(*list);
    }
    for (const char* quote : {"'", "\""}) {
      if (!Takes(quote)) continue;
      const auto text = std::make_shared<std::string>(Quoted(quote));
      call.storage.push_back(text);
      return Attr(text->c_str());
    }
    const std::string_view word = Word();
    if (word == "None") return {};
    if (word == "True" || word == "true") return Attr(true);
    if (word == "False" || word == "false") return Attr(false);
    if (const auto number = NumberIn<int64_t>(word)) return Attr(*number);
    if (const auto number = NumberIn<double>(word)) return Attr(*number);
    if (const auto dtype = DtypeNamed(word)) return Attr(*dtype);
    throw std::invalid_argument(
        "'" + std::string(word) +
        "' is no number, list, dtype, True, False or quoted string");
  }

  const TpOp& op_;
  std::string_view rest_;
};

}  // namespace

std::vector<WrittenCall> ReadCalls(const TpOp& op, std::string_view text) {
  std::vector<WrittenCall> calls;
  for (CallParser parser(op, text); !parser.AtEnd();) {
    calls.push_back(parser.Read());
  }
  return calls;
}

std::optional<DLDataType> DtypeNamed(std::string_view name) {
  DLDataType dtype{};
  for (size_t i = 0; api->dtype_at(i, &dtype); ++i) {
    if (name == api->dtype_name(dtype)) return dtype;
  }
  return std::nullopt;
}

}  // namespace tp::support
