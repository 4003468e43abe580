#include "plugins/verify/part.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "plugins/verify/report.h"

namespace tp::verify {
namespace {

std::span<const int32_t> InputsOf(const TpNode* node) {
  return {node->inputs, node->num_inputs};
}

int32_t EndOfResults(const TpNode* node) {
  return node->result + static_cast<int32_t>(node->op->num_results);
}

std::string ValueText(const TpProgram& program, int32_t id) {
  if (id == TP_NO_VALUE) return "None";
  const TpValue& value = *program.values[id];
  if (value.literal == nullptr) {
    return fmt::format("%{}: {}[{}]", id, api->dtype_name(value.dtype),
                       fmt::join(ShapeOf(value), ", "));
  }
  const Array literal = {value.dtype,
                         {},
                         std::string(static_cast<const char*>(value.literal),
                                     value.dtype.bits / 8)};
  return support::ElementText(literal.On(Reference()), 0);
}

}  // namespace

Step StepOf(const TpProgram& program, const TpNode& node) {
  Step step = {node.op, {node.attrs, node.num_attrs}};
  for (int32_t id = node.result; id < EndOfResults(&node); ++id) {
    step.dtypes.push_back(program.values[id]->dtype);
  }
  return step;
}

Part::Part(const TpProgram& program, Nodes nodes, const Device& device,
           bool may_replace)
    : program_(&program), nodes_(std::move(nodes)) {
  FindArgsAndResults(may_replace);
  Keep(device);
}

void Part::FindArgsAndResults(bool may_replace) {
  const TpProgram& program = *program_;
  const std::set<const TpNode*> own(nodes_.begin(), nodes_.end());
  std::set<int32_t> needed(program.results,
                           program.results + program.num_results);
  for (const TpNode* node : std::span(program.nodes, program.num_nodes)) {
    if (own.contains(node)) continue;
    needed.insert(node->inputs, node->inputs + node->num_inputs);
  }
  std::set<int32_t> computed;
  std::set<int32_t> read;
  for (const TpNode* node : nodes_) {
    for (const int32_t id : InputsOf(node)) {
      if (id != TP_NO_VALUE && !computed.contains(id) &&
          program.values[id]->literal == nullptr) {
        read.insert(id);
      }
    }
    for (int32_t id = node->result; id < EndOfResults(node); ++id) {
      computed.insert(id);
      if (needed.contains(id)) results_.push_back(id);
    }
  }
  args_.assign(read.begin(), read.end());
  for (size_t i = 0; may_replace && i < program.num_results; ++i) {
    if (computed.contains(program.results[i]) &&
        read.contains(program.replaces[i])) {
      replaced_[program.results[i]] = program.replaces[i];
    }
  }
}

void Part::Keep(const Device& device) {
  std::vector<const TpValue*> values;
  std::map<int32_t, int32_t> numbers;
  const auto number = [&](int32_t id) {
    if (id == TP_NO_VALUE) return id;
    const auto [entry, is_new] = numbers.try_emplace(id, values.size());
    if (is_new) values.push_back(program_->values[id]);
    return entry->second;
  };
  std::ranges::for_each(args_, number);
  std::deque<std::vector<int32_t>> inputs;
  std::deque<TpNode> copies;
  std::vector<const TpNode*> nodes;
  for (const TpNode* node : nodes_) {
    std::vector<int32_t>& own = inputs.emplace_back();
    for (const int32_t id : InputsOf(node)) own.push_back(number(id));
    for (int32_t id = node->result; id < EndOfResults(node); ++id) number(id);
    nodes.push_back(&copies.emplace_back(
        TpNode{sizeof(TpNode), node->op, own.data(), own.size(), node->attrs,
               node->num_attrs, number(node->result), node->origin}));
  }
  std::vector<int32_t> results;
  std::vector<int32_t> replaces;
  for (const int32_t id : results_) {
    results.push_back(number(id));
    replaces.push_back(replaced_.contains(id) ? number(replaced_[id])
                                              : TP_NO_VALUE);
  }
  const TpProgram piece = {.struct_size = sizeof piece,
                           .values = values.data(),
                           .num_values = values.size(),
                           .num_args = args_.size(),
                           .nodes = nodes.data(),
                           .num_nodes = nodes.size(),
                           .results = results.data(),
                           .num_results = results.size(),
                           .replaces = replaces.data()};
  TpFunction* function = nullptr;
  Check(api->function_of(&piece, device.get(), &function));
  function_.reset(function);
}

bool Part::Replaces(int32_t arg) const {
  return std::ranges::any_of(
      replaced_, [&](const auto& entry) { return entry.second == arg; });
}

std::vector<Tensor> Part::Call(std::span<const TpTensor* const> args) const {
  std::vector<Tensor> results(results_.size());
  Check(api->function_call(current_context, function_.get(),
                           {args.data(), args.size()}, Out(results),
                           results.size()));
  return results;
}

void Part::WriteDeviceText(TpSink sink) const {
  Check(api->function_text(current_context, function_.get(), TP_STAGE_DEVICE,
                           TP_FORMAT_TEXT, sink));
}

std::string Part::Listing() const {
  constexpr size_t kMostLines = 24;
  std::string lines;
  for (const TpNode* node :
       std::span(nodes_).first(std::min(nodes_.size(), kMostLines))) {
    std::vector<std::string> inputs;
    for (const int32_t id : InputsOf(node)) {
      inputs.push_back(ValueText(*program_, id));
    }
    std::vector<std::string> results;
    for (int32_t id = node->result; id < EndOfResults(node); ++id) {
      results.push_back(ValueText(*program_, id));
      if (!replaced_.contains(id)) continue;
      results.back() += fmt::format(" in place of %{}", replaced_.at(id));
    }
    lines += Line(
        lines.empty() ? "ops" : "",
        fmt::format("{} -> {}  # {}",
                    CallText(*node->op, inputs, {node->attrs, node->num_attrs}),
                    fmt::join(results, ", "), node->origin));
  }
  if (nodes_.size() <= kMostLines) return lines;
  return lines +
         Line("", fmt::format("and {} more", nodes_.size() - kMostLines));
}

}  // namespace tp::verify
