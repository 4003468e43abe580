// Large reductions within one process, in which every member does a share.
//
// Otherwise the first member receives every part and does all the arithmetic.
// Here each member reduces one piece of the parts, in the same order, and for
// an all-reduce then gathers the other pieces. Each element is computed once,
// so all members get the same bits even if they round differently.
//
// Both functions return false if the reduction is better left to the first
// member: the parts are small, all members are one device, or a member would
// fall back to the CPU for its share.

#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_SPREADING_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_SPREADING_H_

#include <cstdint>
#include <string_view>

#include "plugins/parallel/composite/collectives/collective_call.h"

namespace tp::parallel {

bool SpreadAllReduce(const CollectiveCall& collective,
                     std::string_view reduction);
bool SpreadReduceScatter(const CollectiveCall& collective,
                         std::string_view reduction, int64_t axis,
                         const CollectiveCall::Lengths& lengths);

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_SPREADING_H_
