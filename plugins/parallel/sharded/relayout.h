#ifndef TENSORPLUG_PLUGINS_PARALLEL_SHARDED_RELAYOUT_H_
#define TENSORPLUG_PLUGINS_PARALLEL_SHARDED_RELAYOUT_H_

#include "plugins/parallel/sharded/steps.h"

namespace tp::sharded {

// `value`, as the total if its pending sum has been done meanwhile.
Value Current(Value value);

// `value` with its pending sum done.
Value Summed(const Steps& steps, Value value);

// `value` with just these splits, and with no axis that repeats. A pending sum
// stays, and must be on other levels. The result may be a view of `value`.
Value Moved(const Steps& steps, Value value, const Splits& splits);

// Both: each member then has its elements as they are.
inline Value Relayout(const Steps& steps, const Value& value,
                      const Splits& splits) {
  return Moved(steps, Summed(steps, value), splits);
}

// As Relayout, but what is cut out of a larger part does not keep that alive.
Value RelayoutToKeep(const Steps& steps, const Value& value,
                     const Splits& splits);

// `value` with its sum done, no axis that repeats, and a part whose type
// follows from the splits alone. Plans take and give values in this form.
Value Normalized(const Steps& steps, const Value& value);
bool IsNormal(const Mesh& mesh, const Value& value);

// A value in which every element is the 0-d `part`.
Value Constant(const Steps& steps, const Tensor& part, Ints shape);

}  // namespace tp::sharded

#endif  // TENSORPLUG_PLUGINS_PARALLEL_SHARDED_RELAYOUT_H_
