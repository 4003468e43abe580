// In-place writes under recorders, which understand only pure ops.
//
// A write to a view becomes an `update` of it, and then of each parent in turn;
// each tensor takes the id of its new value. Other views of those parents catch
// up in Refresh, when they are next used.

#ifndef TENSORPLUG_CORE_RECORD_WRITES_H_
#define TENSORPLUG_CORE_RECORD_WRITES_H_

#include "core/record/record.h"

namespace tensorplug {

// Whether a write can be followed back through the view op. Recorders see any
// other view as those of these that it decomposes into.
bool IsBasicView(const Op& op);

// Notes where `result` came from, if the call made it as a view.
void RememberView(const Call& call, Tensor& result);

// For a bound `assign`.
StatusOr<TensorRef> RecordWrite(const Context& context,
                                const Recorders& recorders, Call& call);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_RECORD_WRITES_H_
