#pragma once

#include <memory>
#include <string>

#include "core/base/attrs.h"
#include "core/ops/call.h"
#include "core/tensor/scalar.h"
#include "tensorplug/program.h"

namespace tensorplug {

// An index into Graph::values, or TP_NO_VALUE.
using ValueId = int32_t;
using ValueIds = absl::InlinedVector<ValueId, 4>;
// What the user called and where, as in TpNode.origin.
using Origin = std::shared_ptr<const std::string>;

// A loop that was unrolled by mistake is refused before it fills the memory.
inline constexpr size_t kMaxValues = size_t{1} << 20;

struct Value {
  enum Kind : uint8_t { kInput, kLiteral, kComputed };

  Kind kind;
  Type type;
  // Of an input that is the same at every run: a captured tensor, or a host
  // scalar that the device could not hold.
  TensorRef constant;
  Element literal{};
  // Of a constant whose elements may differ from run to run. Devices see it as
  // an ordinary argument.
  bool changes = false;
  bool own = false;  // Of a constant that the traced function made.
};

struct Node {
  const Op* op;
  Device* device;
  ValueIds inputs;
  Attrs attrs;
  ValueId result;  // The first of `num_results` consecutive values.
  int32_t num_results;
  Ref<Callback> callback;
  Origin origin;

  // Set by lowering: whether the device compiles it, and otherwise why not.
  bool compiled = false;
  std::string reason;
  bool falls_back = false;
};
using Nodes = std::vector<const Node*>;

// A pure function in SSA form, and the runtime's only form of a program. A
// trace builds one over any number of devices. A piece, which one device
// compiles, is a subgraph of that, and an eager op on such a device is a graph
// of one node.
struct Graph {
  ValueId Add(Value value);
  // Adds a node for a bound call, and a value for each of its results.
  Node& Add(const Call& call, ValueIds reads, Origin origin);
  const Type& input_type(size_t i) const { return values[inputs[i]].type; }
  size_t num_args() const { return inputs.size() - num_constants; }

  // Keeps the values' devices open, unless the graph is a device's own.
  std::vector<Ref<Device>> devices;
  std::vector<Value> values;    // Some may be unused.
  std::vector<Node> nodes;      // Each comes after those that it reads.
  std::vector<ValueId> inputs;  // The arguments, and then the constants.
  size_t num_constants = 0;
  std::vector<ValueId> outputs;
  // For each output, the index of an input whose memory it may take, or
  // TP_NO_VALUE.
  std::vector<int32_t> replaces;
};

// Some nodes as a graph of their own, whose first values are its inputs. Adds
// to `inputs` the other values that they read, and leaves it in the order of
// the new graph's. Literals are copied, and nothing is replaced.
Graph Subgraph(const Graph& graph, const Nodes& nodes,
               std::vector<ValueId>& inputs, std::span<const ValueId> outputs);

// The first of its devices that has components in other processes, or null.
Device* SpanningDevice(const Graph& graph);

// Copies a TpProgram that a plugin may have built or changed, or says which
// rule of program.h it breaks. Its constants become arguments. The ops' own
// rules are applied when the graph is replayed.
StatusOr<Graph> ReadGraph(const TpProgram& given, Device& device);

}  // namespace tensorplug
