#ifndef TENSORPLUG_PLUGINS_PARALLEL_SHARDED_COPIES_H_
#define TENSORPLUG_PLUGINS_PARALLEL_SHARDED_COPIES_H_

#include "plugins/parallel/sharded/steps.h"

namespace tp::sharded {

// The splits that a value with `splits` has after it is also split along `axis`
// on `levels`.
Splits WithSplit(const Mesh& mesh, const Splits& splits, Ints shape,
                 int64_t axis, Levels levels);

// Throws unless all processes are about to split one shape in one way.
void CheckAgreed(const Steps& steps, Ints shape, int64_t axis, Levels levels);

// Copies to each member only its piece of `source`, which is on another device.
Value Scatter(const Steps& steps, const Tensor& source, int64_t axis,
              Levels levels);

// The value whose pieces along `axis` are the parts of a tensor on the mesh.
Value FromPieces(const Steps& steps, const Tensor& pieces, int64_t axis);
// The reverse: the parts of the result join to the value, in their order.
Tensor ToPieces(const Steps& steps, const Value& value);

// The whole value, on the CPU. Within one process, no member gets more than it
// had.
Tensor Assemble(const Steps& steps, const Value& value);

}  // namespace tp::sharded

#endif  // TENSORPLUG_PLUGINS_PARALLEL_SHARDED_COPIES_H_
