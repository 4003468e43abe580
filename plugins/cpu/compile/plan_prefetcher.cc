#include "plugins/cpu/compile/plan_prefetcher.h"

#include <algorithm>
#include <cstdint>

#include "plugins/cpu/device/allocator.h"

namespace tp::cpu {
namespace {

bool HasLargeArguments(const Graph& graph) {
  constexpr int64_t kLargeBytes = int64_t{2} << 20;
  int64_t bytes = 0;
  for (size_t i = 0; i < graph.program.num_args; ++i) {
    const Buffer& argument = graph.buffers[i];
    bytes += std::min(argument.count, kLargeBytes) * SizeOf(argument.dtype);
  }
  return bytes >= kLargeBytes;
}

}  // namespace

PlanPrefetcher::PlanPrefetcher(const Plan& plan) {
  if (!HasLargeArguments(plan.graph)) return;
  starts_.push_back(0);
  for (const Group& step : plan.steps) {
    for (const int32_t i : step.nodes) AddNode(plan, plan.graph.nodes[i]);
    const auto first = lines_.begin() + static_cast<ptrdiff_t>(starts_.back());
    std::sort(first, lines_.end());
    lines_.erase(std::unique(first, lines_.end()), lines_.end());
    starts_.push_back(lines_.size());
  }
  lines_.shrink_to_fit();
}

void PlanPrefetcher::AddNode(const Plan& plan, const Node& node) {
  // A fused loop runs from its own instructions. Of the plan it reads only the
  // shapes and strides of inputs that are not dense.
  if (node.is_tiled()) {
    for (const Operand& x : node.inputs) {
      if (!x.At(nullptr).is_dense()) AddOperand(x);
    }
    return;
  }
  Add(&node);
  if (node.kind == Node::kKernel || node.kind == Node::kWrite) {
    Add(node.source);
    Add(node.source->attrs, node.source->num_attrs);
    AddOperand(node.region);
  }
  for (const auto* operands : {&node.inputs, &node.outputs}) {
    for (const Operand& x : *operands) {
      AddOperand(x);
      if (!x.is_absent()) Add(&plan.places[x.buffer]);
    }
  }
}

void PlanPrefetcher::AddOperand(const Operand& x) {
  Add(&x);
  Add(x.shape.data(), x.shape.size());
  Add(x.strides.data(), x.strides.size());
}

template <typename T>
void PlanPrefetcher::Add(const T* first, size_t count) {
  constexpr uintptr_t kLine = Allocator::kAlignment;
  const auto begin = reinterpret_cast<uintptr_t>(first);
  const uintptr_t end = begin + count * sizeof(T);
  for (uintptr_t at = begin / kLine * kLine; at < end; at += kLine) {
    lines_.push_back(reinterpret_cast<const void*>(at));
  }
}

}  // namespace tp::cpu
