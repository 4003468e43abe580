// When each group runs, and where each buffer lies.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_PLAN_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "plugins/cpu/compile/fusion.h"
#include "plugins/cpu/compile/graph.h"

namespace tp::cpu {

// The addresses of one run: the arena, the literals, each argument, each
// result, and then the packed form of each of the Weights.
using Frame = std::byte* const*;
inline constexpr int32_t kArenaBase = 0;
inline constexpr int32_t kLiteralBase = 1;
inline constexpr int32_t kArgumentBase = 2;

// An address, relative to one in the frame.
struct Place {
  std::byte* In(Frame frame) const { return frame[base] + offset; }

  int32_t base = kNone;  // kNone for a buffer that exists only as tiles.
  int64_t offset = 0;    // In bytes.
};

// The steps of a program in order, and the place of each buffer. Temporaries
// share one block, the arena, and a range of it is reused once its buffer is
// dead.
//
// A failed run must leave its arguments as they were. So the steps that
// overwrite an argument come last, and are of kinds that cannot fail. A new
// value that has to be computed earlier goes to the arena, and is copied over
// its argument at the very end. Only a write to a part of an argument comes
// earlier, and it keeps the old elements in the arena until the run ends.
struct Plan {
  explicit Plan(Graph lowered);

  // Where the operand's first element lies.
  Place PlaceOf(const Operand& x) const {
    const Place& start = places[x.buffer];
    return {start.base, start.offset + x.offset * SizeOf(x.dtype)};
  }
  const char* OriginOf(const Group& step) const {
    return graph.nodes[step.nodes[0]].source->origin;
  }

  Graph graph;
  std::vector<Group> steps;
  size_t first_overwrite = 0;  // No step from here on can fail.
  std::vector<Place> places;   // By buffer.
  int64_t arena_bytes = 0;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_PLAN_H_
