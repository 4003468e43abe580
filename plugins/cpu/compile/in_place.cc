#include "plugins/cpu/compile/in_place.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <utility>

namespace tp::cpu {

InPlace::InPlace(Graph& graph, std::vector<Operand>& values)
    : graph_(graph),
      values_(values),
      liveness_(graph, values),
      allowances_(graph.program.num_args) {
  const TpProgram& program = graph.program;
  for (const int32_t arg : std::span(program.replaces, program.num_results)) {
    if (arg == TP_NO_VALUE) continue;
    allowances_[arg] = CountOf(ShapeOf(*program.values[arg]));
  }
}

Operand InPlace::Update(int32_t position) {
  const TpNode& node = *graph_.program.nodes[position];
  Operand x = values_[node.inputs[0]];
  const Operand region = RegionOf(x, node);
  if (region.count() == 0) return x;
  const auto patch = [&] {
    return values_[node.inputs[1]].Broadcast(region.shape);
  };
  // A view that was written in place is now assigned back to its base.
  if (patch().buffer == x.buffer && patch().HasLayoutOf(region)) return x;
  if (RegionOf(Operand::Dense(0, x.dtype, x.shape), node)
          .HasLayoutOf(Operand::Dense(0, x.dtype, x.shape))) {
    return patch();
  }
  if (const auto bases = Claim(position, region.count())) {
    return Write(node, x, region, {patch()}, *bases);
  }
  x = graph_.Copy(x, &node);
  return Write(node, x, RegionOf(x, node), {patch()}, {});
}

std::optional<Operand> InPlace::Scatter(int32_t position) {
  return Scatter(position, *graph_.program.nodes[position], 1);
}

std::optional<Operand> InPlace::ScatterOverAxes(int32_t position) {
  const TpProgram& program = graph_.program;
  if (std::cmp_greater(position + 3, program.num_nodes)) return std::nullopt;
  const TpNode& merge = *program.nodes[position];
  const TpNode& put = *program.nodes[position + 1];
  const TpNode& split = *program.nodes[position + 2];
  const auto feeds = [&](const TpNode& node, int32_t next) {
    return (liveness_.IsOnlyReadAt(node.result, next) &&
            program.nodes[next]->inputs[0] == node.result);
  };
  if (std::string_view(put.op->name) != "put" || !Reshapes(*merge.op) ||
      !Reshapes(*split.op) || !feeds(merge, position + 1) ||
      !feeds(put, position + 2)) {
    return std::nullopt;
  }
  const Ints shape = values_[merge.inputs[0]].shape;
  const Ints merged = ShapeOf(*program.values[merge.result]);
  const int64_t axis = put.attrs[0].i;
  const int64_t count = std::ssize(shape) - std::ssize(merged) + 1;
  using std::ranges::equal;
  if (count < 2 || !equal(shape, ShapeOf(*program.values[split.result])) ||
      !equal(shape.first(axis), merged.first(axis)) ||
      !equal(shape.subspan(axis + count), merged.subspan(axis + 1))) {
    return std::nullopt;
  }
  return Scatter(position, put, count);
}

std::optional<Operand> InPlace::Scatter(int32_t position, const TpNode& scatter,
                                        int64_t count) {
  const Operand x = values_[graph_.program.nodes[position]->inputs[0]];
  const Operand& indices = values_[scatter.inputs[1]];
  std::vector<int64_t> shape = x.shape;
  const auto axis = shape.begin() + scatter.attrs[0].i;
  if (x.count() == 0 || indices.count() == 0 ||
      indices.count() >= CountOf({axis, axis + count})) {
    return std::nullopt;
  }
  shape.insert(shape.erase(axis, axis + count), indices.shape.begin(),
               indices.shape.end());
  const auto bases = Claim(position, CountOf(shape));
  if (!bases) return std::nullopt;
  return Write(scatter, x, x,
               {indices, values_[scatter.inputs[2]].Broadcast(shape)}, *bases);
}

std::optional<std::vector<int32_t>> InPlace::Claim(int32_t position,
                                                   int64_t touched) {
  const TpNode& node = *graph_.program.nodes[position];
  const Operand& x = values_[node.inputs[0]];
  const int32_t storage = graph_.StorageOf(x.buffer);
  const Buffer::Home home = graph_.buffers[storage].home;
  const bool saves = home == Buffer::kArgument;
  if (saves ? touched > allowances_[storage] : home != Buffer::kTemporary) {
    return std::nullopt;
  }
  if (x.Unbroadcast().count() < x.count()) return std::nullopt;
  auto viewers = liveness_.ViewersAt(position);
  if (!viewers) return std::nullopt;
  if (saves) allowances_[storage] -= touched;
  for (const int32_t reader : viewers->readers) {
    Operand& view = values_[reader];
    view = graph_.Copy(view.Unbroadcast(), &node).Broadcast(view.shape);
    liveness_.Define(reader);
  }
  return std::move(viewers->bases);
}

Operand InPlace::Write(const TpNode& source, Operand x, Operand region,
                       std::vector<Operand> operands,
                       const std::vector<int32_t>& bases) {
  const std::array all = {graph_.buffers[x.buffer].count};
  operands.insert(operands.begin(), Operand::Dense(x.buffer, x.dtype, all));
  Node node = {.kind = Node::kWrite,
               .name = source.op->name,
               .source = &source,
               .inputs = std::move(operands),
               .outputs = {graph_.NewBuffer(x.dtype, all)},
               .region = std::move(region)};
  graph_.buffers.back().home = Buffer::kRevision;
  graph_.buffers.back().index = graph_.StorageOf(x.buffer);
  if (node.inputs.size() == 3) {
    node.outputs.push_back(graph_.NewBuffer(
        kDtypeOf<int64_t>, std::array{node.inputs[1].count(), int64_t{2}}));
  }
  if (graph_.WritesArgument(node)) {
    node.outputs.push_back(graph_.NewBuffer(x.dtype, node.inputs.back().shape));
  }
  x.buffer = node.output();
  for (const int32_t base : bases) values_[base].buffer = x.buffer;
  graph_.nodes.push_back(std::move(node));
  return x;
}

}  // namespace tp::cpu
