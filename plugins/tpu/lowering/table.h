// The table of lowerings, a file for each family of ops. An op with no row is
// declined, and the runtime decomposes it or runs it on the CPU.

#pragma once

#include <span>
#include <string_view>

#include "plugins/tpu/lowering/stablehlo.h"

namespace tp::tpu {

// One application of an op, whose result has elements.
struct Node {
  const Value& operator[](size_t i) const { return inputs[i]; }
  bool has(size_t i) const { return i < inputs.size() && inputs[i].present(); }

  Builder& builder;
  const Target& target;
  Values inputs;
  const TpAttr* attrs;
  Type result;            // The first, if there are several.
  bool is_eager = false;  // It is the only op of its program.
};

// The slice in attributes 0 to 2 of a node, restated with steps that go
// forwards.
struct Window {
  explicit Window(const Node& n);
  // `start` as scalars, for a window on `x`.
  Values Starts(const Value& x) const;

  Shape start, step, shape, reversed;
};

// Indices into an axis of this length, with negative ones counted from its end.
Value FromStart(const Value& indices, int64_t length);

struct Lowering {
  std::string_view op;
  // The dtypes that the first operand may have. For others the op is declined.
  Kinds accepts;
  // One of these two is set: a function, which may decline by throwing, or the
  // name of the elementwise op of StableHLO that means the same. The value is
  // then converted and reshaped to the type of the result.
  Value (*lower)(const Node& node);
  std::string_view same_as;
  // Whether floats of 16 bits are computed in float32, and rounded once.
  bool widens = false;
  // In place of those, for an op with several results, not all of them empty.
  // The function gives each in its own type.
  Values (*lower_all)(const Node& node) = nullptr;
};

// The row of an op that is the StableHLO op `as`, in the operands' own dtype.
constexpr Lowering Same(std::string_view op, Kinds accepts,
                        std::string_view as) {
  return {op, accepts, nullptr, as};
}

// Likewise, but floats of 16 bits are computed in float32.
constexpr Lowering Function(std::string_view op, Kinds accepts,
                            std::string_view as) {
  return {op, accepts, nullptr, as, true};
}

// The row of an op that `lower` builds, with floats of 16 bits computed in
// float32.
constexpr Lowering Formula(std::string_view op, Kinds accepts,
                           Value (*lower)(const Node&)) {
  return {op, accepts, lower, {}, true};
}

// Whether the program has to check the node's input 1 as it runs.
bool CanFail(const TpProgram& program, const TpNode& node);
// Makes that check, of `x`, a requirement.
void CheckInput(const TpProgram& program, const TpNode& node, const Value& x);

// Lowers a node by its op's row, without that check.
Value Apply(const TpOp& op, Node node);

std::span<const Lowering> AttentionLowerings();
std::span<const Lowering> ElementwiseLowerings();
std::span<const Lowering> FunctionLowerings();
std::span<const Lowering> IndexingLowerings();
std::span<const Lowering> PoolingLowerings();
std::span<const Lowering> ProductLowerings();
std::span<const Lowering> ReductionLowerings();
std::span<const Lowering> SortingLowerings();

}  // namespace tp::tpu
