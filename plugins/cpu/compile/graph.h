// A program in the device's own terms: buffers, and the nodes that fill them. A
// view is no node, but a way to read a buffer (see Operand). Each conversion of
// float16 or bfloat16 is a node of its own.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_GRAPH_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_GRAPH_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "plugins/cpu/compile/operand.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/kernels/matmul.h"
#include "plugins/cpu/simd/loops.h"
#include "tensorplug/plugin.h"

namespace tp::cpu {

inline constexpr size_t kMaxMapInputs = 3;
// The longest row that a fused loop folds. It holds whole rows in its tiles.
inline constexpr int64_t kMaxRow = 16384;

// The memory of one value, which is written once. It is dense, except that a
// constant keeps its own strides. A write in place makes a new buffer, which is
// a revision of its storage: the same memory, in a later state.
struct Buffer {
  enum Home { kTemporary, kLiteral, kArgument, kResult, kRevision };

  int64_t bytes() const { return count * SizeOf(dtype); }

  DLDataType dtype;
  int64_t count;
  Home home = kTemporary;
  // Its position among the literals, the arguments or the results. For a
  // revision, the buffer that is its storage.
  int32_t index = kNone;
};

struct Node {
  enum Kind {
    kMap,   // Its inputs are broadcast to its shape.
    kFold,  // Combines each run of `length` elements.
    // A product or a convolution of its first inputs, plus any further ones.
    kProduct,
    kCopy,
    // Changes `region` of input 0 in place, and is the last to read that input.
    // Any indices are input 1, and the values are the last input. The outputs
    // are the revision, room for any indices, and, if the storage is an
    // argument, the old elements.
    kWrite,
    kKernel,  // Any other op.
  };

  Kind kind;
  std::string_view name;
  const TpNode* source;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;  // Whole buffers.
  MapLoop map = nullptr;
  FoldLoop fold = nullptr;
  int64_t length = 0;
  Operand region;
  Product product;
  std::shared_ptr<const Kernel> kernel;

  int32_t output() const { return outputs[0].buffer; }
  bool is_tiled() const { return kind == kMap || kind == kFold; }
  bool is_convolution() const { return name == "nn.conv"; }
};

struct Graph {
  // Adds a temporary buffer, and returns the whole of it.
  Operand NewBuffer(DLDataType dtype, Ints shape);
  // These two add a node, and return its output.
  Operand Add(Node node, DLDataType dtype, Ints shape);
  Operand Copy(const Operand& x, const TpNode* source);
  // The argument that a buffer replaces, or kNone.
  int32_t Replaced(int32_t buffer) const;
  // The buffer that owns the memory of this one.
  int32_t StorageOf(int32_t buffer) const {
    return buffers[buffer].home == Buffer::kRevision ? buffers[buffer].index
                                                     : buffer;
  }
  bool WritesArgument(const Node& node) const {
    return node.kind == Node::kWrite &&
           buffers[StorageOf(node.output())].home == Buffer::kArgument;
  }

  const TpProgram& program;
  std::vector<Buffer> buffers;  // The arguments come first.
  std::vector<Scalar> literals;
  std::vector<Node> nodes;  // Each comes after those that it reads.
};

inline bool Reshapes(const TpOp& op) {
  return (op.traits & TP_TRAIT_RESHAPES) != 0;
}

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_GRAPH_H_
