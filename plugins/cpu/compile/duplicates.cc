#include "plugins/cpu/compile/duplicates.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

namespace tp::cpu {
namespace {

// How many recent inputs are searched for a duplicate. This bounds the time of
// the search, and how much longer a shared buffer lives.
constexpr size_t kRecentInputs = 4;
// The most pairs of nodes that one comparison visits.
constexpr int kMaxPairs = 96;

// Finds whether two buffers are computed alike from the same buffers.
class Comparison {
 public:
  // `makers` has the map or fold that fills each buffer, or null.
  Comparison(const Graph& graph, const std::vector<const Node*>& makers)
      : graph_(graph), makers_(makers) {}

  bool AreEqual(int32_t first, int32_t second) {
    if (first == second) return true;
    const Buffer& a = graph_.buffers[first];
    const Buffer& b = graph_.buffers[second];
    if (a.dtype != b.dtype || a.count != b.count) return false;
    if (a.home == Buffer::kLiteral && b.home == Buffer::kLiteral) {
      const std::byte* bytes = graph_.literals[a.index].data();
      return std::equal(bytes, bytes + a.bytes(),
                        graph_.literals[b.index].data());
    }
    const Node* x = makers_[first];
    const Node* y = makers_[second];
    if (x == nullptr || y == nullptr || ++pairs_ > kMaxPairs) return false;
    const auto reads_alike = [&](const Operand& p, const Operand& q) {
      return p.HasLayoutOf(q) && AreEqual(p.buffer, q.buffer);
    };
    return x->map == y->map && x->fold == y->fold && x->length == y->length &&
           std::ranges::equal(x->inputs, y->inputs, reads_alike);
  }

 private:
  const Graph& graph_;
  const std::vector<const Node*>& makers_;
  int pairs_ = 0;
};

void DropUnread(Graph& graph) {
  std::vector<bool> is_read(graph.buffers.size());
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    Node& node = graph.nodes[i];
    if (node.is_tiled() && !is_read[node.output()] &&
        graph.buffers[node.output()].home == Buffer::kTemporary) {
      node = {};
    }
    for (const Operand& x : node.inputs) {
      if (!x.is_absent()) is_read[x.buffer] = true;
    }
  }
  std::erase_if(graph.nodes,
                [](const Node& node) { return node.outputs.empty(); });
}

}  // namespace

Graph MergeDuplicates(Graph graph) {
  std::vector<const Node*> makers(graph.buffers.size());
  // Results of loops that recent products and kernels have read.
  std::deque<int32_t> recent;
  bool merged = false;
  for (Node& node : graph.nodes) {
    if (node.is_tiled()) makers[node.output()] = &node;
    if (node.kind == Node::kWrite) std::erase(recent, node.inputs[0].buffer);
    if (node.kind != Node::kProduct && node.kind != Node::kKernel) continue;
    for (Operand& x : node.inputs) {
      if (x.is_absent() || makers[x.buffer] == nullptr ||
          graph.buffers[x.buffer].home != Buffer::kTemporary) {
        continue;
      }
      const auto earlier = std::ranges::find_if(recent, [&](int32_t buffer) {
        return Comparison(graph, makers).AreEqual(buffer, x.buffer);
      });
      if (earlier != recent.end()) {
        merged |= *earlier != x.buffer;
        x.buffer = *earlier;
      } else {
        recent.push_front(x.buffer);
        if (recent.size() > kRecentInputs) recent.pop_back();
      }
    }
  }
  if (merged) DropUnread(graph);
  return graph;
}

}  // namespace tp::cpu
