#pragma once

#include "core/execute/graph.h"

namespace tensorplug {

// OK if the call's device compiles it; otherwise declines with the reason. The
// call is bound, and its inputs need not be converted.
Status Supports(const Call& call);

// A graph that one device has compiled. The device sees it as a TpProgram that
// points into the graph, and may keep that until the executable is destroyed.
// Once it is compiled, any number of threads may run it.
class Executable {
 public:
  // The graph's inputs are its first values. `device` outlives the executable.
  Executable(Device& device, Graph graph);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  // Declines if the device does.
  Status Compile(const Context& context);

  // The device may overwrite an argument that a result replaces. If something
  // else holds that argument, or if an argument is not dense, the device gets a
  // copy instead, and the entry in `args` is set to null.
  Status Run(const Context& context, std::span<const TpTensor*> args,
             std::span<TensorRef> results) const;
  // As TpExecutable.plan. There are no results if the device lacks that.
  StatusOr<Tensors> Plan(const Context& context, Args args) const;
  StatusOr<std::string> Text(const Context& context) const;
  const TpProgram& program() const { return program_; }

 private:
  Device& device_;
  const Graph graph_;
  std::vector<bool> replaced_;  // By input.
  // For each result, the argument or the earlier result in whose memory view
  // ops may have left it, or TP_NO_VALUE. Results are numbered after the
  // arguments.
  std::vector<int32_t> wholes_;
  std::vector<TpValue> values_;
  std::vector<TpNode> nodes_;
  std::vector<const TpValue*> value_list_;
  std::vector<const TpNode*> node_list_;
  TpProgram program_;
  TpExecutable compiled_ = {.struct_size = sizeof(TpExecutable)};
};

}  // namespace tensorplug
