// The kernels that combine the parts of a tensor.

#ifndef TENSORPLUG_PLUGINS_PARALLEL_COLLECTIVES_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COLLECTIVES_H_

#include "plugins/parallel/components.h"

namespace tensorplug::parallel {

// Combines the parts in order on component 0, and copies the result to the
// others, so that all get the same bits on every run. Nested parallel devices
// take part with all their components.
void AllReduce(Components& components, const TpContext* context,
               const TpCall* call);

}  // namespace tensorplug::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COLLECTIVES_H_
