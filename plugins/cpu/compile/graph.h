// A program in the device's own terms: buffers, and the nodes that fill them.
// Views are gone, and each conversion of a half is a node of its own.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_GRAPH_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_GRAPH_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "plugins/cpu/compile/operand.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/simd/loops.h"
#include "tensorplug/plugin.h"

namespace tp::cpu {

inline constexpr size_t kMaxMapInputs = 3;
// The longest row that a fused loop folds. It holds whole rows in its tiles.
inline constexpr int64_t kMaxRow = 16384;

struct alignas(16) Literal : std::array<std::byte, 16> {};

// The memory of one value, which is written once. It is dense, except that a
// constant keeps its own strides.
struct Buffer {
  enum Home { kTemporary, kLiteral, kArgument, kResult };

  int64_t bytes() const { return count * SizeOf(dtype); }

  DLDataType dtype;
  int64_t count;
  Home home = kTemporary;
  int32_t index = kNone;  // Among the literals, the arguments or the results.
};

struct Node {
  enum Kind {
    kMap,      // Its inputs are broadcast to its shape.
    kFold,     // Combines each run of `length` elements.
    kProduct,  // A matmul plus any further inputs, in the compute dtype.
    kCopy,     // Of input 0, and then of any input 1 over `region`.
    kKernel,   // Any other op.
  };

  Kind kind;
  std::string_view name;
  const TpNode* source;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;  // Whole buffers. Only a kernel has several.
  MapLoop map = nullptr;
  FoldLoop fold = nullptr;
  int64_t length = 0;
  Operand region;
  std::shared_ptr<const Kernel> kernel;

  int32_t output() const { return outputs[0].buffer; }
};

struct Graph {
  // All of a new temporary.
  Operand NewBuffer(DLDataType dtype, Ints shape);
  // The argument that a buffer replaces, or kNone.
  int32_t Replaced(int32_t buffer) const;

  const TpProgram& program;
  std::vector<Buffer> buffers;  // The arguments come first.
  std::vector<Literal> literals;
  std::vector<Node> nodes;  // Each comes after those that it reads.
};

// Whether Lower takes this op.
bool CanLower(const Loops& loops, const TpCall& call);

Graph Lower(const Loops& loops, const TpProgram& program);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_GRAPH_H_
