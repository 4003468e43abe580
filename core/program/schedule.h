// Orders a program so that a failure never finds a variable overwritten.

#pragma once

#include "core/program/partition.h"
#include "core/program/passes.h"

namespace tensorplug {

// The stages of a program, as early ones and late ones.
//
// Only a late stage may overwrite an input. It holds the updates, the
// elementwise ops that lead up to them, and whatever uses the new values. None
// of those can fail for its input, so once the early stages have succeeded, the
// program can always finish. An update whose new value is needed early stays
// early, and goes into new memory.
struct Schedule {
  std::vector<Stage> stages;
  size_t first_late = 0;
  // Whether the late stages are one piece for a device that has
  // TP_DEVICE_ATOMIC_RUNS. That piece may hold any op, since the device itself
  // fails before it overwrites.
  bool is_atomic = false;
  // The results of early nodes that were added to check the indices that late
  // nodes will use.
  std::vector<ValueId> checks;
};

// Adds the checks to `graph`, which is lowered.
StatusOr<Schedule> MakeSchedule(Graph& graph);

// Whether some values of its inputs are an error, as an index out of range is.
bool MayFailForInput(const Graph& graph, const Node& node);

}  // namespace tensorplug
