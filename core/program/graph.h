// A program in SSA form, over any number of devices.

#ifndef TENSORPLUG_CORE_PROGRAM_GRAPH_H_
#define TENSORPLUG_CORE_PROGRAM_GRAPH_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/base/attrs.h"
#include "core/program/variable.h"
#include "core/record/actions.h"
#include "core/tensor/scalar.h"

namespace tensorplug {

// An index into Graph::values, or TP_NO_VALUE.
using ValueId = int32_t;

// A loop that was unrolled by mistake is refused before it fills the memory.
inline constexpr size_t kMaxValues = size_t{1} << 20;

struct Value {
  enum Kind : uint8_t { kInput, kConstant, kLiteral, kComputed };

  Kind kind;
  Type type;
  // A captured tensor, or a host scalar that the device could not hold.
  TensorRef constant;
  Element literal{};
  bool own = false;  // Of a constant that the traced function made.
};

// An op or an action.
struct Node {
  const Op* op;
  Device* device;
  absl::InlinedVector<ValueId, 4> inputs;
  Attrs attrs;
  ValueId result;  // The first of them.
  int32_t num_results;
  Ref<Callback> callback;
  std::shared_ptr<const std::string> origin;  // As TpNode.origin.

  // Set by Lower.
  bool compiled = false;
  std::string reason;  // Why it is not.
};

struct Graph {
  size_t num_args() const { return inputs.size() - reads.size(); }
  size_t num_results() const { return outputs.size() - writes.size(); }

  std::vector<Value> values;  // Some may be unused.
  std::vector<Node> nodes;
  // The arguments, and then the values of `reads`.
  std::vector<ValueId> inputs;
  // The results, and then the new values of `writes`.
  std::vector<ValueId> outputs;
  std::vector<Ref<Variable>> reads;
  std::vector<Ref<Variable>> writes;
  // For each output, the index of an input whose memory it may take, or
  // TP_NO_VALUE.
  std::vector<int32_t> replaces;
};

// Applies one node to tensors, under the recorders of `context`. An error names
// the node's origin.
StatusOr<Tensors> ApplyNode(const Context& context, const Node& node,
                            Args inputs, uint64_t donated = 0);

// Applies them all, and returns the outputs. Variables are left to the caller.
StatusOr<Tensors> Replay(const Context& context, const Graph& graph,
                         std::span<const TensorRef> inputs);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_PROGRAM_GRAPH_H_
