#include "plugins/cpu/compile/plan.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "plugins/cpu/device/allocator.h"

namespace tp::cpu {
namespace {

// Hands out ranges of an arena by best fit, and lets it grow as needed.
class ArenaRanges {
 public:
  int64_t Take(int64_t bytes) {
    bytes = Padded(bytes);
    if (bytes == 0) return 0;
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      Erase(by_offset_.find(offset));
      if (size > bytes) Insert(offset + bytes, size - bytes);
      return offset;
    }
    const int64_t offset = TakeRangeEndingAt(end_);
    // No such arena can be allocated, which the first run will report.
    end_ = std::min(offset + bytes, kTooLarge);
    return offset;
  }

  void Release(int64_t offset, int64_t bytes) {
    if (bytes == 0 || end_ == kTooLarge) return;
    int64_t end = offset + Padded(bytes);
    if (const auto next = by_offset_.find(end); next != by_offset_.end()) {
      end += next->second;
      Erase(next);
    }
    offset = TakeRangeEndingAt(offset);
    Insert(offset, end - offset);
  }

  int64_t end() const { return end_; }

 private:
  static constexpr int64_t kTooLarge = int64_t{1} << 61;

  static int64_t Padded(int64_t bytes) {
    return RoundUp(std::min(bytes, kTooLarge), Allocator::kAlignment);
  }

  // Removes any free range that ends at `end`, and returns its start.
  int64_t TakeRangeEndingAt(int64_t end) {
    auto range = by_offset_.lower_bound(end);
    if (range == by_offset_.begin()) return end;
    const auto [offset, size] = *--range;
    if (offset + size != end) return end;
    Erase(range);
    return offset;
  }

  void Insert(int64_t offset, int64_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

  void Erase(std::map<int64_t, int64_t>::iterator range) {
    by_size_.erase({range->second, range->first});
    by_offset_.erase(range);
  }

  // The free ranges.
  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

// Moves the steps that replace an argument to the end, with the steps that read
// their results. Only steps that cannot fail are moved.
void PostponeUpdates(Plan& plan) {
  const Graph& graph = plan.graph;
  std::vector<bool> needed_early(graph.buffers.size());
  std::vector<bool> can_wait(plan.steps.size());
  std::vector<bool> written_later(graph.buffers.size());
  for (size_t i = plan.steps.size(); i-- > 0;) {
    const Group& step = plan.steps[i];
    if (step.kind == Node::kWrite) written_later[step.reads[0].buffer] = true;
    can_wait[i] = (step.kind == Node::kMap || step.kind == Node::kCopy) &&
                  std::ranges::none_of(step.reads,
                                       [&](const auto& read) {
                                         return written_later[read.buffer];
                                       }) &&
                  std::ranges::none_of(step.writes, [&](const auto& write) {
                    return needed_early[write.buffer];
                  });
    if (can_wait[i]) continue;
    for (const Group::Read& read : step.reads) needed_early[read.buffer] = true;
  }

  std::vector<bool> made_late(graph.buffers.size());
  const auto is_late = [&](const auto& read) { return made_late[read.buffer]; };
  const auto replaces = [&](const Group::Write& write) {
    return graph.Replaced(write.buffer) != kNone;
  };
  std::vector<Group> early;
  std::vector<Group> late;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    Group& step = plan.steps[i];
    const bool waits =
        can_wait[i] && (std::ranges::any_of(step.writes, replaces) ||
                        std::ranges::any_of(step.reads, is_late));
    for (const auto& write : step.writes) made_late[write.buffer] = waits;
    (waits ? late : early).push_back(std::move(step));
  }
  plan.first_overwrite = early.size();
  std::ranges::move(late, std::back_inserter(early));
  plan.steps = std::move(early);
}

// By buffer, the last step that reads or writes it.
std::vector<size_t> LastUses(const Plan& plan) {
  std::vector<size_t> last(plan.graph.buffers.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    for (const auto& read : plan.steps[i].reads) last[read.buffer] = i;
    // What it takes to undo a write is kept to the end.
    const Node& first = plan.graph.nodes[plan.steps[i].nodes[0]];
    const size_t end = plan.graph.WritesArgument(first) ? plan.steps.size() : i;
    for (const auto& write : plan.steps[i].writes) last[write.buffer] = end;
  }
  return last;
}

// Redirects the write of a result to a temporary, and returns a step that
// copies the temporary to the result.
Group WriteThroughTemporary(Graph& graph, const Group::Write& write) {
  const Buffer result = graph.buffers[write.buffer];
  graph.buffers[write.buffer].home = Buffer::kTemporary;
  const Node& maker = graph.nodes[write.node];
  const Operand value = maker.outputs[write.buffer - maker.output()];
  const Operand copy = graph.NewBuffer(value.dtype, value.shape);
  graph.buffers[copy.buffer] = result;
  const auto node = static_cast<int32_t>(graph.nodes.size());
  graph.nodes.push_back({.kind = Node::kCopy,
                         .name = "copy",
                         .source = maker.source,
                         .inputs = {value},
                         .outputs = {copy}});
  return {.kind = Node::kCopy,
          .nodes = {node},
          .reads = {{value.buffer, Group::Read::kNever}},
          .writes = {{copy.buffer, node}}};
}

// Ensures that no argument is overwritten while it is still needed.
void ProtectArguments(Plan& plan) {
  const std::vector<size_t> last_use = LastUses(plan);
  std::vector<Group> copies;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Group& step = plan.steps[i];
    for (const Group::Write& write : step.writes) {
      const int32_t argument = plan.graph.Replaced(write.buffer);
      if (argument == kNone) continue;
      const auto allows = [&](const Group::Read& read) {
        return read.buffer != argument ||
               Group::MayOverwrite(plan.graph, write, read);
      };
      if (i < plan.first_overwrite || last_use[argument] > i ||
          !std::ranges::all_of(step.reads, allows)) {
        copies.push_back(WriteThroughTemporary(plan.graph, write));
      }
    }
  }
  std::ranges::move(copies, std::back_inserter(plan.steps));
}

Place HomeOf(const Graph& graph, const Buffer& buffer) {
  const auto arguments = static_cast<int32_t>(graph.program.num_args);
  switch (buffer.home) {
    case Buffer::kLiteral:
      return {kLiteralBase, buffer.index * int64_t{sizeof(Scalar)}};
    case Buffer::kArgument:
      return {kArgumentBase + buffer.index};
    case Buffer::kResult:
      return {kArgumentBase + arguments + buffer.index};
    default:
      return {};
  }
}

// A temporary takes the place of an input that dies as it is written, or else
// a range that no live buffer has.
void PlaceBuffers(Plan& plan) {
  const Graph& graph = plan.graph;
  plan.places.reserve(graph.buffers.size());
  for (const Buffer& buffer : graph.buffers) {
    plan.places.push_back(HomeOf(graph, buffer));
  }
  const std::vector<size_t> last_use = LastUses(plan);
  std::vector<bool> holds_range(graph.buffers.size());
  ArenaRanges ranges;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Group& step = plan.steps[i];
    const auto dies = [&](int32_t buffer) {
      return holds_range[buffer] && last_use[buffer] == i;
    };
    for (const Group::Write& write : step.writes) {
      const Buffer& buffer = graph.buffers[write.buffer];
      if (buffer.home != Buffer::kTemporary) continue;
      const auto donor = std::ranges::find_if(step.reads, [&](auto& read) {
        return dies(read.buffer) && Group::MayOverwrite(graph, write, read);
      });
      if (donor != step.reads.end()) {
        plan.places[write.buffer] = plan.places[donor->buffer];
        holds_range[donor->buffer] = false;
      } else {
        plan.places[write.buffer] = {kArenaBase, ranges.Take(buffer.bytes())};
      }
      holds_range[write.buffer] = true;
    }
    if (step.product_buffer != kNone) {
      plan.places[graph.nodes[step.nodes[0]].output()] =
          plan.places[step.product_buffer];
    }
    const auto release = [&](int32_t buffer) {
      if (!dies(buffer)) return;
      ranges.Release(plan.places[buffer].offset, graph.buffers[buffer].bytes());
    };
    for (const Group::Read& read : step.reads) release(read.buffer);
    for (const Group::Write& write : step.writes) release(write.buffer);
  }
  for (int32_t i = 0; i < std::ssize(graph.buffers); ++i) {
    plan.places[i] = plan.places[graph.StorageOf(i)];
  }
  plan.arena_bytes = ranges.end();
}

}  // namespace

Plan::Plan(Graph lowered) : graph(std::move(lowered)), steps(Fuse(graph)) {
  PostponeUpdates(*this);
  ProtectArguments(*this);
  PlaceBuffers(*this);
}

}  // namespace tp::cpu
