#include "plugins/cpu/compile/addends.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "plugins/cpu/simd/gemm_loops.h"

namespace tp::cpu {
namespace {

// `x` reshaped to a matrix with the rows of the product's result. Empty if the
// product cannot add it.
std::optional<Operand> AsAddend(const Node& product, const Operand& x) {
  const Operand& result = product.outputs[0];
  if (product.is_convolution() ||
      product.inputs.size() == product.product.factors + kMaxAddends ||
      product.inputs[1].shape.size() < 2) {
    return std::nullopt;
  }
  const int64_t columns = result.shape.back();
  auto rows = x.Reshaped(std::array{result.count() / columns, columns});
  return rows && rows->strides[1] == 1 ? rows : std::nullopt;
}

}  // namespace

Graph AbsorbAddends(Graph graph) {
  // By buffer.
  std::vector<int32_t> reads(graph.buffers.size());
  std::vector<Node*> makers(graph.buffers.size());
  std::vector<bool> overwritten(graph.buffers.size());
  for (const Node& node : graph.nodes) {
    for (const Operand& x : node.inputs) {
      if (!x.is_absent()) ++reads[x.buffer];
    }
  }
  // The node of that kind that makes all of `x`, if nothing else reads it.
  const auto sole_producer = [&](const Operand& x, Node::Kind kind) {
    const Buffer& buffer = graph.buffers[x.buffer];
    const bool own = buffer.home == Buffer::kTemporary &&
                     reads[x.buffer] == 1 && x.Repeats(buffer.count) == 1;
    Node* maker = makers[x.buffer];
    return own && maker->kind == kind ? maker : nullptr;
  };
  const auto absorb = [&](Node& add, size_t side) {
    const Operand& other = add.inputs[1 - side];
    Node* product = sole_producer(add.inputs[side], Node::kProduct);
    // If a map makes the other operand, the add stays a map. Both can then fuse
    // into the product's epilogue, and that operand is never stored.
    if (product == nullptr || sole_producer(other, Node::kMap) != nullptr)
      return false;
    // The product moves to the add's place in the order, so no write in between
    // may have changed its inputs.
    const auto is_gone = [&](const Operand& x) {
      return overwritten[x.buffer];
    };
    auto addend = AsAddend(*product, other);
    if (!addend || std::ranges::any_of(product->inputs, is_gone)) return false;
    product->inputs.push_back(*std::move(addend));
    product->outputs[0].buffer = add.output();
    add = std::exchange(*product, {});
    return true;
  };
  for (Node& node : graph.nodes) {
    // A map that updates a variable can do so in place, and a product cannot.
    if (node.kind == Node::kMap && node.name == "add" &&
        graph.Replaced(node.output()) == kNone && !absorb(node, 0)) {
      absorb(node, 1);
    }
    if (node.kind == Node::kWrite) overwritten[node.inputs[0].buffer] = true;
    for (const Operand& x : node.outputs) makers[x.buffer] = &node;
  }
  std::erase_if(graph.nodes,
                [](const Node& node) { return node.outputs.empty(); });
  return graph;
}

}  // namespace tp::cpu
