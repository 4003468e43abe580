#include "plugins/tpu/lowering/rollback.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

namespace tp::tpu {
namespace {

bool Rearranges(std::string_view op) {
  return op == "reshape" || op == "permute_dims" || op == "copy";
}

bool WritesPart(const TpNode& node) {
  const std::string_view op = node.op->name;
  if (op != "update") return op == "put" || op == "scatter_add";
  const Ints steps = IntsOf(node.attrs[2]);
  return !steps.empty() &&
         std::ranges::all_of(steps, [](int64_t step) { return step == 1; });
}

// Whether each element ends at the place where it began, after these nodes in
// their order. It is so if their rearrangements cancel from the inside out.
bool KeepsPlaces(const TpProgram& program,
                 std::span<const TpNode* const> nodes) {
  struct Step {
    bool permutes;
    Shape list;  // The order of the axes, or the shape before a reshape.
  };
  const auto shape_of = [&](int32_t value) {
    return TypeFrom(*program.values[value]).shape;
  };
  std::vector<Step> steps;  // Those that have not cancelled.
  for (const TpNode* node : nodes) {
    const std::string_view op = node->op->name;
    if (op != "permute_dims" && op != "reshape") continue;
    Step step = {op == "permute_dims", shape_of(node->inputs[0])};
    if (step.permutes) {
      std::ranges::copy(IntsOf(node->attrs[0]), step.list.begin());
    }
    if (!steps.empty() && steps.back().permutes == step.permutes) {
      if (step.permutes) {
        for (int64_t& axis : step.list) axis = steps.back().list[axis];
      } else {
        step.list = steps.back().list;
      }
      steps.pop_back();
    }
    const bool cancels = step.permutes ? std::ranges::is_sorted(step.list)
                                       : step.list == shape_of(node->result);
    if (!cancels) steps.push_back(std::move(step));
  }
  return steps.empty();
}

// As UpdateAt, if the scalar `wanted` is true. A scatter skips what overhangs.
Value UpdateIf(const Value& wanted, const Value& x, const Value& patch,
               const Window& window) {
  Values starts = window.Starts(x);
  starts[0] = Select(wanted, starts[0], Like(starts[0], x.shape[0]));
  for (Value& start : starts) start = Reshape(start, {1});
  return Emit("scatter", {x, Concat(starts, 0), Fit(patch, window.shape)}, x,
              fmt::format("scatter_dimension_numbers = #stablehlo.scatter<"
                          "update_window_dims = [{0}], "
                          "scatter_dims_to_operand_dims = [{0}], "
                          "index_vector_dim = 0>",
                          List(Axes(x.rank()))),
              Overwriter(x));
}

// Returns what `read` takes from input 0, and makes the write wait for it. XLA
// would otherwise read it later, from a copy of the whole input.
Value ReadBefore(Node& write, const std::function<Value()>& read) {
  Builder& builder = write.builder;
  if (write.target.platform != "cpu") {
    const Value old = read();
    const Values both = builder.Emit("stablehlo.optimization_barrier",
                                     {write[0], old}, {write[0], old});
    write.inputs.front() = both[0];
    return both[1];
  }
  // On the CPU a barrier is dropped too early, but a branch costs little.
  Value& patch = write.inputs.back();
  Type old;
  const std::string taken = builder.Region({}, [&](const Values&) {
    Values both = {patch, read()};
    old = both[1];
    return both;
  });
  const std::string never = builder.Region({}, [&](const Values&) {
    return Values{Zeros(builder, patch), Zeros(builder, old)};
  });
  const Values both =
      builder.Emit("stablehlo.case", {builder.NumberArgument(kInt32, 0)},
                   {patch, old}, "", taken + ", " + never);
  patch = both[0];
  return both[1];
}

}  // namespace

Rollback::Rollback(const TpProgram& program)
    : program_(program),
      chains_(program.num_values, TP_NO_VALUE),
      follows_write_(program.num_values),
      undos_(program.num_results) {
  const std::span nodes(program.nodes, program.num_nodes);
  can_fail_ = std::ranges::any_of(
      nodes, [&](const TpNode* node) { return CanFail(program, *node); });
  if (!can_fail_) return;
  FindChains();
  for (const TpNode* node : nodes) {
    const bool follows =
        chains_[node->result] != TP_NO_VALUE ||
        std::any_of(node->inputs, node->inputs + node->num_inputs,
                    [&](int32_t i) { return i >= 0 && follows_write_[i]; });
    std::fill_n(follows_write_.begin() + node->result, node->op->num_results,
                follows);
    if (CanFail(program, *node) && follows_write_[node->inputs[1]]) {
      checks_come_first_ = false;
    }
  }
}

void Rollback::FindChains() {
  std::vector<const TpNode*> links(program_.num_values);
  for (const TpNode* node : std::span(program_.nodes, program_.num_nodes)) {
    if (Rearranges(node->op->name) || WritesPart(*node)) {
      links[node->result] = node;
    }
  }
  for (size_t i = 0; i < program_.num_results; ++i) {
    int32_t at = program_.results[i];
    if (program_.replaces[i] == TP_NO_VALUE ||
        TypeFrom(*program_.values[at]).size() == 0) {
      continue;
    }
    std::vector<const TpNode*> chain;
    for (; links[at] != nullptr; at = links[at]->inputs[0]) {
      chain.push_back(links[at]);
    }
    std::ranges::reverse(chain);
    if (at != program_.replaces[i] || !KeepsPlaces(program_, chain)) continue;
    for (const TpNode* link : chain) {
      chains_[link->result] = static_cast<int32_t>(i);
    }
  }
}

Value Rollback::Lower(const TpNode& node, Node call) {
  const std::string_view op = node.op->name;
  const int32_t chain = chains_[node.result];
  if (chain == TP_NO_VALUE) return Apply(*node.op, std::move(call));
  if (!Rearranges(op) && call.inputs.back().size() == 0) return call[0];
  if (op == "update" && Type{{}, Window(call).shape}.size() == 0)
    return call[0];
  if (!checks_come_first_) {
    undos_[chain].push_back(PrepareUndo(op, call));
  } else if (op == "update") {
    return UpdateIf(~call.builder.Failed(), call[0], call[1], Window(call));
  } else if (!Rearranges(op)) {
    const Value off_axis = Like(call[1], call[0].shape[call.attrs[0].i]);
    call.inputs[1] = Select(call.builder.Failed(), off_axis, call[1]);
  }
  return Apply(*node.op, std::move(call));
}

Rollback::Undo Rollback::PrepareUndo(std::string_view op, Node& call) {
  if (op == "permute_dims") {
    Shape back(call[0].rank());
    for (int64_t to = 0; to < call[0].rank(); ++to) {
      back[IntsOf(call.attrs[0])[to]] = to;
    }
    return [=](const Value& y, const Value&) { return Transpose(y, back); };
  }
  if (op == "update") {
    const Window window(call);
    const Value old = ReadBefore(call, [&] {
      return Slice(call[0], window.start, window.shape, window.step);
    });
    return [=](const Value& y, const Value& failed) {
      return UpdateIf(failed, y, old, window);
    };
  }
  if (Rearranges(op) || call[1].size() == 0) {
    return [shape = call[0].shape](const Value& y, const Value&) {
      return Reshape(y, shape);
    };
  }
  const int64_t axis = call.attrs[0].i;
  const int64_t length = call[0].shape[axis];
  const Value places = FromStart(call[1], length);
  const Value old =
      ReadBefore(call, [&] { return Gather(call[0], places, axis); });
  return [=](const Value& y, const Value& failed) {
    return Scatter(y, Select(failed, places, Like(places, length)), old, axis,
                   Overwriter(y));
  };
}

Values Rollback::Results(Builder& builder, const Values& values) const {
  Values results;
  for (size_t i = 0; i < program_.num_results; ++i) {
    const int32_t result = program_.results[i];
    const int32_t replaced = program_.replaces[i];
    Value& y = results.emplace_back(values[result]);
    if (!can_fail_ || replaced == TP_NO_VALUE) continue;
    builder.Begin("the old elements, if a requirement is broken");
    const Value failed = builder.Failed();
    if (std::cmp_not_equal(chains_[result], i)) {
      y = Select(failed, values[replaced], y);
    }
    for (auto undo = undos_[i].rbegin(); undo != undos_[i].rend(); ++undo) {
      y = (*undo)(y, failed);
    }
  }
  return results;
}

}  // namespace tp::tpu
