#include "plugins/tpu/lowering/lower.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "plugins/tpu/lowering/dtypes.h"
#include "plugins/tpu/lowering/rollback.h"
#include "plugins/tpu/lowering/rounding.h"
#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

const Lowering& RowOf(const TpOp& op) {
  for (const auto rows :
       {AttentionLowerings(), ElementwiseLowerings(), FunctionLowerings(),
        IndexingLowerings(), PoolingLowerings(), ProductLowerings(),
        ReductionLowerings(), SortingLowerings()}) {
    const auto row = std::ranges::find(rows, op.name, &Lowering::op);
    if (row != rows.end()) return *row;
  }
  throw Error(TP_DECLINED, "it has no lowering to StableHLO");
}

// Of TpTensors or TpValues.
bool AnyHasElements(const auto& results) {
  return std::ranges::any_of(
      results, [](const auto* x) { return TypeFrom(*x).size() > 0; });
}

// As Apply, for a node whose op has several results.
void ApplyAll(const TpProgram& program, const TpNode& node, const Node& call,
              Values& values) {
  if (AnyHasElements(
          std::span(program.values + node.result, node.op->num_results))) {
    std::ranges::move(RowOf(*node.op).lower_all(call),
                      values.begin() + node.result);
    return;
  }
  for (size_t i = node.result; i < node.result + node.op->num_results; ++i) {
    values[i] = Zeros(call.builder, TypeFrom(*program.values[i]));
  }
}

}  // namespace

Value Apply(const TpOp& op, Node node) {
  const Lowering& row = RowOf(op);
  // Spares every row the cases in which StableHLO's shape rules differ.
  if (node.result.size() == 0) return Zeros(node.builder, node.result);
  for (size_t i = 0; row.widens && i < node.inputs.size(); ++i) {
    if (node.has(i)) node.inputs[i] = Widen(node[i]);
  }
  const Value y = row.lower != nullptr ? row.lower(node)
                  : node.has(1)        ? Map(row.same_as, node[0], node[1])
                                       : Map(row.same_as, node[0]);
  return Reshape(Convert(y, node.result.dtype), node.result.shape);
}

Target::Target(std::string platform, const char* precision)
    : platform(std::move(platform)),
      precision(precision),
      has_cudnn(this->platform == "cuda") {
  for (const Dtype& dtype : kDtypes) {
    if (dtype.on_tpu || !is_tpu()) dtypes.push_back(dtype.ours);
  }
}

std::string Module::Annotated() const {
  std::string text;
  size_t done = 0;
  for (const Note& note : notes) {
    text.append(code, done, note.offset - done);
    text += "  // " + absl::Utf8SafeCEscape(note.origin) + "\n";
    done = note.offset;
  }
  return text.append(code, done);
}

void Module::Check(const Report& report) const {
  if (report.broken == 0) return;
  const Requirement& broken = requirements.at(report.broken - 1);
  throw Error(broken.code,
              broken.origin + ": " +
                  fmt::format(fmt::runtime(broken.message), report.value));
}

// Lowers the op and drops the text, so that this check and Lower cannot
// disagree.
void CheckLowers(const TpCall& call, const Target& target) {
  const Lowering& row = RowOf(*call.op);
  Builder builder;
  builder.Begin(call.op->name);
  Node node = {builder, target, {}, call.attrs, TypeFrom(*call.results[0])};
  for (const TpTensor* input : std::span(call.inputs, call.num_inputs)) {
    node.inputs.push_back(input != nullptr ? builder.Argument(TypeFrom(*input))
                                           : Value());
  }
  const DLDataType dtype = node.has(0) ? node[0].dtype : node.result.dtype;
  if (!Is(dtype, row.accepts)) {
    throw Error(TP_DECLINED, fmt::format("it has no lowering for {}",
                                         api->dtype_name(dtype)));
  }
  if (row.lower_all == nullptr) {
    Apply(*call.op, std::move(node));
  } else if (AnyHasElements(std::span(call.results, call.num_results))) {
    row.lower_all(node);
  }
}

Module Lower(const TpProgram& program, const Target& target) {
  Builder builder;
  Values values(program.num_values);
  for (size_t i = 0; i < values.size(); ++i) {
    const TpValue& value = *program.values[i];
    if (i < program.num_args) {
      values[i] = builder.Argument(TypeFrom(value));
    } else if (value.literal != nullptr) {
      values[i] = Literal(builder, value.dtype, value.literal);
    }
  }
  Rounding rounding(program);
  Rollback rollback(program);
  // The first round takes all that can be done before any write in place.
  for (const bool after_writes : {false, true}) {
    for (const TpNode* node : std::span(program.nodes, program.num_nodes)) {
      const bool checks =
          CanFail(program, *node) &&
          rollback.FollowsWrite(node->inputs[1]) == after_writes;
      const bool lowers = rollback.FollowsWrite(node->result) == after_writes;
      if (checks || lowers) builder.Begin(node->origin);
      if (checks) CheckInput(program, *node, values[node->inputs[1]]);
      if (!lowers) continue;
      Node call = {builder,
                   target,
                   {},
                   node->attrs,
                   TypeFrom(*program.values[node->result]),
                   program.num_nodes == 1};
      for (const int32_t i : std::span(node->inputs, node->num_inputs)) {
        call.inputs.push_back(i != TP_NO_VALUE ? values[i] : Value());
      }
      rounding.HideInputs(*node, call.inputs);
      if (node->op->num_results > 1) {
        ApplyAll(program, *node, call, values);
      } else {
        values[node->result] = rollback.Lower(*node, std::move(call));
      }
    }
  }
  Values results = rollback.Results(builder, values);
  return std::move(builder).Finish(std::move(results), program.replaces);
}

}  // namespace tp::tpu
