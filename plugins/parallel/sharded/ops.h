#ifndef TENSORPLUG_PLUGINS_PARALLEL_SHARDED_OPS_H_
#define TENSORPLUG_PLUGINS_PARALLEL_SHARDED_OPS_H_

#include "plugins/parallel/sharded/placed_call.h"

namespace tp::sharded {

// Runs any op that is not a collective. Unknown dimensions of the results are
// filled in.
Values Apply(Steps& steps, const Call& call);

// Runs the nodes of a program, and gives its results. If `names_causes`, each
// node becomes the cause of its own steps.
Values Evaluate(Steps& steps, TpDevice& device, const TpProgram& program,
                Values args, bool names_causes);

Value Broadcast(const Steps& steps, Value x, Ints shape);

// The rules of the ops that labels cannot describe.
using Rule = Value(const Steps& steps, const Call& call);
Rule Reshape, BroadcastTo, Slice, Update;
// For take, put and scatter_add, if input 0 is split along the indexed axis.
Rule IndexSplitAxis;

}  // namespace tp::sharded

#endif  // TENSORPLUG_PLUGINS_PARALLEL_SHARDED_OPS_H_
