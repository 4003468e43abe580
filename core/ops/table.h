// The op table. Rows are only ever added.

#pragma once

#include <algorithm>
#include <atomic>
#include <string_view>

#include "core/ops/op.h"

namespace tensorplug {

// Null where there is no such op or sample. OpAt leaves out the internal ops.
const Op* FindOp(std::string_view name);
const Op* OpAt(size_t index);
const TpSample* OpSample(const Op& op, size_t index);

// `def` and `registered` must point only at what lives as long as the process.
StatusOr<const Op*> AddOp(const OpDef& def, const TpOpRow& registered);

// As TpRuntime.op_register.
StatusOr<const Op*> RegisterOp(const TpOpRow& given);

// A string literal as a template argument.
template <size_t N>
struct OpName {
  constexpr OpName(const char (&literal)[N]) { std::copy_n(literal, N, text); }
  char text[N];
};

// A built-in op, looked up once. A static that is initialised at its first use
// would have a lock, which a fork could leave held.
template <OpName Name>
const Op& BuiltIn() {
  static constinit std::atomic<const Op*> known = nullptr;
  const Op* op = known.load(std::memory_order_acquire);
  if (op == nullptr) [[unlikely]] {
    known = op = FindOp(Name.text);
  }
  return *op;
}

// Whether a call, a node or a view's origin is of the named op.
template <OpName Name>
bool Is(const auto& use) {
  return use.op == &BuiltIn<Name>();
}

}  // namespace tensorplug
