#pragma once

#include <unordered_map>

#include "core/record/recorder.h"

namespace tensorplug {

// The Tracer that builds a graph. Each value gets a stand-in: a tensor with its
// type and no payload, whose id leads back to it. A real tensor that a call
// uses is captured as a constant. A variable becomes one more argument when it
// is first read, and one more output if it is written to.
class Trace final : public Tracer {
 public:
  // A trace that `lowers` asks each op's device whether it compiles the op, and
  // decomposes the op if the device then compiles every part.
  explicit Trace(TpLocator locator = {}, bool lowers = false)
      : locator_(locator), lowers_(lowers) {}

  // These return stand-ins. The second is for replaying `graph`.
  TensorRef AddInput(const Type& type, TensorRef constant = {});
  Tensors AddInputsOf(const Graph& graph);
  // Replays `graph` under this trace alone, and finishes.
  StatusOr<Graph> Retrace(const Context& context, const Graph& graph,
                          const Tensors& inputs);

  // Captures the tensors that are not traced.
  StatusOr<std::vector<ValueId>> ValuesOf(std::span<const TensorRef> tensors);
  const Graph& graph() const { return graph_; }  // So far.

  Status AddCall(const Context& context, Call& call) override;
  TensorRef AddLiteral(Device& device, const Element& element) override;
  void AddOwn(Tensor& tensor) override;
  Status CheckOwns(const Tensor& tensor) override;
  TensorRef Read(Variable& variable) override;
  Status Write(Variable& variable, const Tensor& value) override;
  StatusOr<Program> Finish(std::span<const TensorRef> results) override;
  Origin Locate(const Op& op) override;

 private:
  // The values of a variable before and after the program, as far as it has
  // any.
  struct VariableUse {
    Ref<Variable> variable;
    ValueId read = TP_NO_VALUE;
    ValueId written = TP_NO_VALUE;
  };

  VariableUse& UseOf(Variable& variable);
  void KeepOpen(Device* device);
  StatusOr<ValueId> ValueOf(const Tensor& tensor);
  ValueId AddValue(Value value);
  TensorRef StandIn(ValueId id, uint32_t flags = 0);
  Status AddNode(Call& call);
  // False, and nothing is added, unless the device compiles every part.
  bool AddDecomposed(const Context& context, Call& call);

  const TpLocator locator_;
  const bool lowers_;
  bool finished_ = false;
  bool rereads_ = false;
  Graph graph_;
  std::vector<ValueId> constants_;
  std::unordered_map<uint64_t, ValueId> by_id_;
  std::vector<VariableUse> uses_;
  std::unordered_map<const Variable*, size_t> use_indices_;
  std::unordered_map<std::string, Origin> origins_;
};

// Dispatches a node again, under the recorders of `context`. An error names the
// node's origin.
Status ApplyNode(const Context& context, const Node& node, Args inputs,
                 std::span<TensorRef> results, uint64_t donated = 0);

// Dispatches all the nodes of a graph, and returns its outputs. `inputs`
// includes the graph's constants.
StatusOr<Tensors> Replay(const Context& context, const Graph& graph,
                         Args inputs);

}  // namespace tensorplug
