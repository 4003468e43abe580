// Picks the way in which each op runs on the mesh.

#include "plugins/parallel/sharded/ops.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "plugins/parallel/sharded/relayout.h"

namespace tp::sharded {
namespace {

// A constant is stored once, until it meets a split.
Value Fill(const Steps& steps, const Call& call) {
  std::vector<Tensor> parts;
  for (const Value* input : call.values) {
    parts.push_back(Relayout(steps, *input, {}).part);
  }
  std::vector<TpAttr> attrs(call.call.attrs,
                            call.call.attrs + call.call.num_attrs);
  attrs[0] = Attr(Ints());
  TpCall own = call.call;
  own.attrs = attrs.data();
  return Constant(steps, steps.RunOn(own, parts), call.shape());
}

// For an op that reads only the shape of its input.
Value FillLike(const Steps& steps, const Call& call) {
  Value like = call.input(0);
  like.part = steps.RunOn(call.call, {&like.part, 1});
  like.dtype = call.dtype();
  like.sum = nullptr;
  return like;
}

Value Copy(const Steps& steps, const Call& call) {
  Value x = Current(call.input(0));
  x.part = steps.RunOn(call.call, {&x.part, 1});
  if (x.sum) x.SumLater(x.summed(), x.sum->cause);
  return x;
}

struct OwnRule {
  Rule* rule;
  bool only_for_split_index = false;
};

const OwnRule* FindRule(const TpOp* op) {
  static const auto* const rules = [] {
    const std::pair<const char*, OwnRule> rows[] = {
        {"empty", {Fill}},
        {"zeros", {Fill}},
        {"ones", {Fill}},
        {"full", {Fill}},
        {"empty_like", {FillLike}},
        {"zeros_like", {FillLike}},
        {"ones_like", {FillLike}},
        {"copy", {Copy}},
        {"reshape", {Reshape}},
        {"expand_dims", {Reshape}},
        {"squeeze", {Reshape}},
        {"broadcast_to", {BroadcastTo}},
        {"slice", {Slice}},
        {"update", {Update}},
        {"take", {IndexSplitAxis, true}},
        {"put", {IndexSplitAxis, true}},
        {"scatter_add", {IndexSplitAxis, true}},
    };
    auto* by_op = new std::unordered_map<const TpOp*, OwnRule>;
    for (const auto& [name, rule] : rows) (*by_op)[Op(name).get()] = rule;
    return by_op;
  }();
  const auto found = rules->find(op);
  return found != rules->end() ? &found->second : nullptr;
}

// The rule adds up what the members read, which the 8-bit floats do not allow.
bool IndexesSplitAxis(const Call& call) {
  return call.dtype().code <= kDLBool &&
         IsSplitAlong(call.input(0).splits, call.call.attrs[0].i);
}

// A host scalar stays a literal in a plan, where components can fold it.
Tensor Literal(const Steps& steps, const TpValue& value) {
  Tensor scalar;
  const auto read = [&]<typename T>(T number) {
    if (value.dtype != kDtypeOf<T>) return;
    std::memcpy(&number, value.literal, sizeof number);
    scalar = number;
  };
  std::apply([&](auto... zero) { (read(zero), ...); },
             std::tuple<bool, int32_t, int64_t, float, double>());
  return scalar ? steps.Run("full", {scalar}, {Ints(), value.dtype})
                : steps.Upload(value.dtype, {}, value.literal);
}

// Nothing if the op has no decomposition.
std::optional<Values> ApplyInParts(Steps& steps, const Call& call) {
  std::optional<Values> results;
  auto visit = [&](const TpProgram& parts) {
    Values args;
    for (const Value* input : call.values) {
      if (input != nullptr) args.push_back(*input);
    }
    results = Evaluate(steps, *call.call.device, parts, std::move(args), false);
  };
  Check(api->op_decompose(
      steps.context, &call.call,
      [](void* state, const TpProgram* parts) {
        return Guard([&] { (*static_cast<decltype(visit)*>(state))(*parts); });
      },
      &visit));
  return results;
}

}  // namespace

Values Apply(Steps& steps, const Call& call) {
  const OwnRule* own = FindRule(call.call.op);
  if (own != nullptr &&
      (!own->only_for_split_index || IndexesSplitAxis(call))) {
    Values results;
    results.push_back(own->rule(steps, call));
    return results;
  }
  const Placement placement(steps.mesh, call);
  for (size_t i = 0; i < call.values.size(); ++i) {
    if (!placement.HasSplitOn(i, TP_AXIS_DECOMPOSE)) continue;
    if (auto results = ApplyInParts(steps, call)) return *std::move(results);
    break;
  }
  return PlacedCall(steps, call, placement).Run();
}

Values Evaluate(Steps& steps, TpDevice& device, const TpProgram& program,
                Values args, bool names_causes) {
  Values values = std::move(args);
  values.resize(program.num_values);
  std::vector<TpTensor> types;
  types.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const TpValue& value = *program.values[i];
    types.push_back({.struct_size = sizeof(TpTensor),
                     .device = &device,
                     .dtype = value.dtype,
                     .rank = static_cast<int32_t>(value.shape.size),
                     .shape = const_cast<int64_t*>(value.shape.data)});
    if (value.literal == nullptr) continue;
    values[i] = {value.dtype, {}, Literal(steps, value)};
  }
  for (const TpNode* node : std::span(program.nodes, program.num_nodes)) {
    if (names_causes) steps.cause = node->origin;
    std::vector<const TpTensor*> input_types;
    std::vector<const Value*> inputs;
    for (const int32_t id : std::span(node->inputs, node->num_inputs)) {
      input_types.push_back(id != TP_NO_VALUE ? &types[id] : nullptr);
      inputs.push_back(id != TP_NO_VALUE ? &values[id] : nullptr);
    }
    std::vector<TpTensor*> result_types(node->op->num_results);
    for (size_t i = 0; i < result_types.size(); ++i) {
      result_types[i] = &types[node->result + i];
    }
    const TpCall call = {.struct_size = sizeof call,
                         .op = node->op,
                         .device = &device,
                         .inputs = input_types.data(),
                         .num_inputs = inputs.size(),
                         .attrs = node->attrs,
                         .num_attrs = node->num_attrs,
                         .results = result_types.data(),
                         .num_results = result_types.size()};
    std::ranges::move(Apply(steps, {call, inputs}),
                      values.begin() + node->result);
  }
  Values results;
  for (const int32_t id : std::span(program.results, program.num_results)) {
    results.push_back(values[id]);
  }
  return results;
}

}  // namespace tp::sharded
