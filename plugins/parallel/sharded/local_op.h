#ifndef TENSORPLUG_PLUGINS_PARALLEL_SHARDED_LOCAL_OP_H_
#define TENSORPLUG_PLUGINS_PARALLEL_SHARDED_LOCAL_OP_H_

#include "tensorplug/plugin.hpp"

namespace tp::sharded {

// The op `sharded.local(x, marker, value = None, *, op, rank, table)`, which is
// registered at the first call. It is not part of the stable interface.
//
// An op on a composite device has the same attributes on every component, but
// uneven pieces need shapes and bounds of their own. This op runs `op` on `x`
// and `value` with the attributes in one row of `table`: that of the member
// which Mesh::Marker names. A row has the shape of the result and then the
// attributes, each of `rank` integers.
const TpOp* LocalOp();

}  // namespace tp::sharded

#endif  // TENSORPLUG_PLUGINS_PARALLEL_SHARDED_LOCAL_OP_H_
