// The op table. Rows are only ever added.

#ifndef TENSORPLUG_CORE_OPS_TABLE_H_
#define TENSORPLUG_CORE_OPS_TABLE_H_

#include <algorithm>
#include <string_view>

#include "core/ops/op.h"

namespace tensorplug {

// Null where there is no such op or sample.
const Op* FindOp(std::string_view name);
const Op* OpAt(size_t index);
const TpSample* OpSample(const Op& op, size_t index);

// `row` and `registered` must point only at what lives as long as the process.
StatusOr<const Op*> AddOp(const Row& row, const TpOpRow& registered);

// A string literal as a template argument.
template <size_t N>
struct OpName {
  constexpr OpName(const char (&literal)[N]) { std::copy_n(literal, N, text); }
  char text[N];
};

// A built-in op, looked up once.
template <OpName Name>
const Op& BuiltIn() {
  static const Op& op = *FindOp(Name.text);
  return op;
}

template <OpName... Names>
bool IsAnyOf(const Op& op) {
  return ((&op == &BuiltIn<Names>()) || ...);
}

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_TABLE_H_
