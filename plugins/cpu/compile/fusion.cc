// Nodes are visited from last to first, and each joins the earliest group that
// reads it, if it can. A group runs where its last node stood, so every other
// reader comes later and no cycle can form.

#include "plugins/cpu/compile/fusion.h"

#include <algorithm>

namespace tp::cpu {
namespace {

// How a buffer is read by the nodes visited so far.
struct Uses {
  // The earliest group that reads it.
  int32_t group = kNone;
  // Whether that group reads the elements in the order in which they are made.
  bool in_order = true;
  // How many times in a row some node of that group reads each element.
  int64_t spread = 1;
  // Whether another group reads it too.
  bool escapes = false;
};

class Fusion {
 public:
  explicit Fusion(const Graph& graph)
      : graph_(graph),
        uses_(graph.buffers.size()),
        follows_fold_(graph.buffers.size()),
        made_by_(graph.buffers.size(), kNone),
        overwritten_by_(graph.buffers.size(), kNone),
        read_at_(graph.buffers.size(), kNone) {}

  std::vector<Group> Run() {
    for (const Node& node : graph_.nodes) {
      follows_fold_[node.output()] =
          node.kind == Node::kFold ||
          (node.kind == Node::kMap &&
           std::ranges::any_of(node.inputs, [&](const Operand& x) {
             return follows_fold_[x.buffer] && Repeats(x) == 1;
           }));
    }
    for (size_t i = graph_.nodes.size(); i-- > 0;) {
      Place(static_cast<int32_t>(i));
    }
    for (size_t i = 0; i < groups_.size(); ++i) {
      Complete(static_cast<int32_t>(i));
    }
    std::ranges::reverse(groups_);
    return std::move(groups_);
  }

 private:
  int64_t Repeats(const Operand& x) const {
    return x.Repeats(graph_.buffers[x.buffer].count);
  }

  void Place(int32_t index) {
    const Node& node = graph_.nodes[index];
    int32_t group = uses_[node.output()].group;
    if (group == kNone || !Join(node, group)) {
      group = static_cast<int32_t>(groups_.size());
      groups_.push_back({.kind = node.kind,
                         .rows = graph_.buffers[node.output()].count,
                         .length = std::max<int64_t>(node.length, 1)});
      updates_.push_back(false);
    }
    groups_[group].nodes.push_back(index);
    for (const Operand& output : node.outputs) made_by_[output.buffer] = group;
    if (node.kind == Node::kWrite)
      overwritten_by_[node.inputs[0].buffer] = group;
    if (graph_.Replaced(node.output()) != kNone) updates_[group] = true;
    for (const Operand& x : node.inputs) {
      if (!x.is_absent()) AddUse(x, group, node.is_tiled() ? Repeats(x) : 0);
    }
  }

  void AddUse(const Operand& x, int32_t group, int64_t repeats) {
    Uses& uses = uses_[x.buffer];
    if (group > uses.group) {
      uses = {.group = group, .escapes = uses.group != kNone};
    }
    if (group < uses.group) {
      uses.escapes = true;
    } else if (repeats > 1 && uses.spread == 1) {
      uses.spread = repeats;
    } else if (repeats != 1 && repeats != uses.spread) {
      uses.in_order = false;
    }
  }

  // Returns whether `node` can join group `index`, and if so adapts the kind
  // and shape of the group to it.
  bool Join(const Node& node, int32_t index) {
    Group& group = groups_[index];
    const Uses& uses = uses_[node.output()];
    if (!uses.in_order || group.nodes.size() >= kMaxFusedNodes) return false;
    for (const Operand& x : node.inputs) {
      if (!x.is_absent() && overwritten_by_[x.buffer] >= index) return false;
    }
    // A loop of maps cannot fail, which lets it update variables in place.
    const bool open = group.kind == Node::kMap && !updates_[index];
    if (node.kind == Node::kProduct) {
      if (!open || uses.spread > 1) return false;
      group.kind = Node::kProduct;
      return true;
    }
    if (!node.is_tiled()) return false;
    if (node.kind == Node::kMap && uses.spread == 1) return true;

    // What is left is a fold, or a map whose elements are each read for a whole
    // row. Either has one element for each row of the loop.
    const int64_t rows = graph_.buffers[node.output()].count;
    const int64_t length = std::max(node.length, uses.spread);
    if (node.kind == Node::kFold && uses.spread > 1 &&
        uses.spread != node.length) {
      return false;
    }
    if (group.kind == Node::kFold) {
      return group.rows == rows && group.length == length;
    }
    if (!open || length > kMaxRow || !follows_fold_[node.output()]) {
      return false;
    }
    group.kind = Node::kFold;
    group.rows = rows;
    group.length = length;
    return true;
  }

  // Puts a group's nodes in order, and lists what it reads and writes.
  void Complete(int32_t index) {
    Group& group = groups_[index];
    std::ranges::reverse(group.nodes);
    // Other maps of the loop may have stood before its product.
    const auto product = std::ranges::find_if(group.nodes, [&](int32_t i) {
      return graph_.nodes[i].kind == Node::kProduct;
    });
    if (product != group.nodes.end()) {
      std::rotate(group.nodes.begin(), product, product + 1);
    }
    for (const int32_t i : group.nodes) {
      const Node& node = graph_.nodes[i];
      for (const Operand& x : node.inputs) {
        if (x.is_absent() || made_by_[x.buffer] == index) continue;
        const bool in_step =
            (node.is_tiled() && group.kind != Node::kProduct) ||
            node.kind == Node::kCopy;
        AddRead(group, graph_.StorageOf(x.buffer),
                in_step && Repeats(x) == 1 ? i : Group::Read::kNever);
      }
      for (const Operand& output : node.outputs) {
        if (graph_.buffers[output.buffer].home == Buffer::kRevision) continue;
        if (!node.is_tiled() || IsNeededLater(output.buffer)) {
          group.writes.push_back({output.buffer, i});
        }
      }
    }
    for (const Group::Read& read : group.reads) read_at_[read.buffer] = kNone;
    if (group.kind == Node::kProduct) FindProductBuffer(group);
  }

  bool IsNeededLater(int32_t buffer) const {
    const Uses& uses = uses_[buffer];
    return uses.escapes || uses.group != made_by_[buffer] ||
           graph_.buffers[buffer].home == Buffer::kResult;
  }

  void AddRead(Group& group, int32_t buffer, int32_t free_from) {
    int32_t& position = read_at_[buffer];
    if (position == kNone) {
      position = static_cast<int32_t>(group.reads.size());
      group.reads.push_back({buffer, free_from});
    }
    Group::Read& read = group.reads[position];
    read.free_from = std::max(read.free_from, free_from);
  }

  // Sets Group::product_buffer if the bare product is not needed later.
  void FindProductBuffer(Group& group) const {
    Group::Read product = {group.writes[0].buffer, kNone};
    if (IsNeededLater(product.buffer)) return;
    for (const int32_t i : group.nodes) {
      for (const Operand& x : graph_.nodes[i].inputs) {
        if (x.buffer == product.buffer) product.free_from = i;
      }
    }
    if (Group::MayOverwrite(graph_, group.writes.back(), product)) {
      group.product_buffer = group.writes.back().buffer;
      group.writes.erase(group.writes.begin());
    }
  }

  const Graph& graph_;
  std::vector<Group> groups_;  // The last to run comes first.
  std::vector<bool> updates_;  // Whether a group's output replaces an argument.
  // The rest are by buffer.
  std::vector<Uses> uses_;
  // Whether it is a fold's result, or is made from one by maps alone.
  std::vector<bool> follows_fold_;
  std::vector<int32_t> made_by_;
  std::vector<int32_t> overwritten_by_;
  std::vector<int32_t> read_at_;  // Among the reads of the current group.
};

}  // namespace

bool Group::MayOverwrite(const Graph& graph, const Write& write,
                         const Read& read) {
  const Buffer& output = graph.buffers[write.buffer];
  const Buffer& input = graph.buffers[read.buffer];
  return read.free_from <= write.node && output.count == input.count &&
         output.dtype.bits == input.dtype.bits;
}

std::vector<Group> Fuse(const Graph& graph) { return Fusion(graph).Run(); }

}  // namespace tp::cpu
