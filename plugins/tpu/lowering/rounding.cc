#include "plugins/tpu/lowering/rounding.h"

#include <algorithm>
#include <span>
#include <string_view>

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

bool IsAmong(std::span<const Lowering> rows, std::string_view op) {
  return std::ranges::count(rows, op, &Lowering::op) > 0;
}

}  // namespace

// Integer constants are not hidden. XLA's rewrites of those are exact, and it
// divides much faster by them.
Rounding::Rounding(const TpProgram& program)
    : program_(program),
      exposed_(program.num_values),
      hidden_(program.num_values) {
  for (size_t i = 0; i < program.num_values; ++i) {
    const TpValue& value = *program.values[i];
    exposed_[i] = value.literal != nullptr && Is(value.dtype, kInexact);
  }
}

void Rounding::HideInputs(const TpNode& node, Values& inputs) {
  const std::string_view op = node.op->name;
  if ((node.op->flags & TP_OP_VIEW) != 0) {
    exposed_[node.result] = exposed_[node.inputs[0]];
    return;
  }
  // XLA may fuse a product with its bias, since the product's sums have no
  // fixed order anyway.
  if (IsAmong(ProductLowerings(), op) || IsAmong(AttentionLowerings(), op))
    return;
  std::fill_n(exposed_.begin() + node.result, node.op->num_results, true);
  if (IsAmong(IndexingLowerings(), op) || IsAmong(SortingLowerings(), op) ||
      op == "where" || op == "copy")
    return;
  for (size_t position = 0; position < node.num_inputs; ++position) {
    const int32_t i = node.inputs[position];
    if (i == TP_NO_VALUE || !exposed_[i] ||
        !Is(inputs[position].dtype, kNumbers)) {
      continue;
    }
    // These literals stay visible, so that XLA can turn a square into one
    // multiplication, and fuse a ReLU into a matrix product.
    const bool may_see = (op == "pow" && position == 1) || op == "maximum";
    if (may_see && program_.values[i]->literal != nullptr) continue;
    if (!hidden_[i].present()) hidden_[i] = Hidden(inputs[position]);
    inputs[position] = hidden_[i];
  }
}

}  // namespace tp::tpu
