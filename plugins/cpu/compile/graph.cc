#include "plugins/cpu/compile/graph.h"

#include <cstdint>
#include <utility>

namespace tp::cpu {

Operand Graph::NewBuffer(DLDataType dtype, Ints shape) {
  buffers.push_back({dtype, CountOf(shape)});
  return Operand::Dense(static_cast<int32_t>(buffers.size() - 1), dtype, shape);
}

Operand Graph::Add(Node node, DLDataType dtype, Ints shape) {
  node.outputs = {NewBuffer(dtype, shape)};
  return nodes.emplace_back(std::move(node)).outputs[0];
}

Operand Graph::Copy(const Operand& x, const TpNode* source) {
  return Add(
      {.kind = Node::kCopy, .name = "copy", .source = source, .inputs = {x}},
      x.dtype, x.shape);
}

int32_t Graph::Replaced(int32_t buffer) const {
  const Buffer& result = buffers[buffer];
  return result.home == Buffer::kResult ? program.replaces[result.index]
                                        : kNone;
}

}  // namespace tp::cpu
