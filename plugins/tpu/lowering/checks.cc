// What a program checks as it runs: indices, and the exponents of integers.

#include <fmt/format.h>

#include <string_view>

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

bool TakesIndices(std::string_view op) {
  return op == "take" || op == "put" || op == "scatter_add";
}

}  // namespace

bool CanFail(const TpProgram& program, const TpNode& node) {
  const std::string_view op = node.op->name;
  if (!TakesIndices(op) && op != "pow") return false;
  const TpValue& checked = *program.values[node.inputs[1]];
  if (!Is(checked.dtype, kSigned) || TypeFrom(checked).size() == 0)
    return false;
  if (op != "pow") return true;
  if (TypeFrom(*program.values[node.result]).size() == 0) return false;
  if (checked.literal == nullptr) return true;
  const int last_byte = checked.dtype.bits / 8 - 1;
  return static_cast<const int8_t*>(checked.literal)[last_byte] < 0;
}

void CheckInput(const TpProgram& program, const TpNode& node, const Value& x) {
  const Value least = Reduce("minimum", x, Axes(x.rank()));
  if (!TakesIndices(node.op->name)) {
    return x.builder->Require(least < 0, least, TP_INVALID_ARGUMENT,
                              "an integer cannot be raised to a negative "
                              "power; cast it to a floating-point dtype first");
  }
  const int64_t axis = node.attrs[0].i;
  const int64_t length = ShapeOf(*program.values[node.inputs[0]])[axis];
  const Value most = Reduce("maximum", x, Axes(x.rank()));
  const Value too_high = most >= length;
  const Value too_low = least < -length;
  x.builder->Require(too_high | too_low, Select(too_high, most, least),
                     TP_OUT_OF_RANGE,
                     fmt::format("index {{}} is out of range for axis {} of "
                                 "length {}",
                                 axis, length));
}

}  // namespace tp::tpu
