#include "plugins/verify/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tp::verify {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(
          row[j], std::min({row[j] + 1, row[j - 1] + 1, replaced}));
    }
  }
  return row.back();
}

// Also finds "nn.softmax" for "softmax".
std::string Suggestion(std::string_view word) {
  std::string suggestion;
  size_t least = 3;
  for (size_t i = 0; const TpOp* op = api->op_at(i); ++i) {
    const std::string_view name = op->name;
    const size_t distance =
        std::min(EditDistance(word, name),
                 EditDistance(word, name.substr(name.find('.') + 1)));
    if (distance >= least) continue;
    least = distance;
    suggestion = fmt::format("; did you mean {}?", name);
  }
  return suggestion;
}

}  // namespace

Ops OpsNamed(const char* list) {
  std::string text = list != nullptr ? list : "";
  for (char& c : text) {
    c = c == '+' || c == ',' ? ' '
                             : std::tolower(static_cast<unsigned char>(c));
  }
  Ops ops;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    const TpOp* op = api->op_find(word.c_str());
    if (op == nullptr) {
      throw Error(
          TP_INVALID_ARGUMENT,
          fmt::format("on_cpu: no op is named {}{}", word, Suggestion(word)));
    }
    if ((op->flags & TP_OP_PURE) == 0) {
      throw Error(TP_INVALID_ARGUMENT,
                  fmt::format("on_cpu: a write such as {} reaches this device "
                              "as update or put, so name those",
                              word));
    }
    ops.insert(op);
  }
  return ops;
}

}  // namespace tp::verify
