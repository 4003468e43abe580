// The table of lowerings, a file for each family of ops. An op with no row is
// declined, and the runtime decomposes it or runs it on the CPU.

#ifndef TENSORPLUG_PLUGINS_TPU_LOWERING_ROWS_H_
#define TENSORPLUG_PLUGINS_TPU_LOWERING_ROWS_H_

#include <span>
#include <string_view>

#include "plugins/tpu/lowering/stablehlo.h"

namespace tp::tpu {

// One application of an op, whose result has elements.
struct Node {
  const Value& operator[](size_t i) const { return inputs[i]; }
  bool has(size_t i) const {
    return i < inputs.size() && inputs[i].builder != nullptr;
  }

  Builder& builder;
  const Target& target;
  Values inputs;
  const TpAttr* attrs;
  Type result;
};

struct Row {
  std::string_view op;
  // Of the first operand. For other dtypes the op is declined.
  Kinds accepts;
  // Either a function, which may decline by throwing, or the one elementwise
  // op of StableHLO that means the same. What it gives is then converted and
  // reshaped to the type of the result.
  Value (*lower)(const Node& node);
  std::string_view same_as;
  // Whether floats of 16 bits are computed in float32, and rounded once.
  bool widens = false;
};

constexpr Row Same(std::string_view op, Kinds accepts, std::string_view as) {
  return {op, accepts, nullptr, as};
}

constexpr Row Function(std::string_view op, Kinds accepts,
                       std::string_view as) {
  return {op, accepts, nullptr, as, true};
}

constexpr Row Formula(std::string_view op, Kinds accepts,
                      Value (*lower)(const Node&)) {
  return {op, accepts, lower, {}, true};
}

std::span<const Row> ElementwiseRows();
std::span<const Row> FunctionRows();
std::span<const Row> IndexingRows();
std::span<const Row> ReductionRows();

}  // namespace tp::tpu

#endif  // TENSORPLUG_PLUGINS_TPU_LOWERING_ROWS_H_
