// What recorders see besides ops: moves between devices, and calls of the
// user's functions. Each has an Op that is not in the table.

#ifndef TENSORPLUG_CORE_RECORD_ACTIONS_H_
#define TENSORPLUG_CORE_RECORD_ACTIONS_H_

#include <optional>
#include <span>
#include <vector>

#include "core/base/context.h"
#include "core/ops/op.h"
#include "core/record/callback.h"
#include "core/tensor/type.h"

namespace tensorplug {

// Call::device is the target of those that have one, and otherwise the input's.
enum class Action {
  kTransfer,  // Attribute 0 is the TpCopy.
  kPack,
  kUnpack,
  kShard,    // Attribute 0 is the axis.
  kUnshard,  // Likewise.
  kHostCall,
  // The inputs are those of the user's function and then its outputs, and
  // attribute 0 counts the former. The results equal the outputs.
  kWithDerivative,
};

const Op& OpOf(Action action);
std::optional<Action> ActionOf(const Op& op);

// Does an action, whatever recorders `context` has.
StatusOr<Tensors> Perform(const Context& context, const Call& call);
// The types of its results, with the same checks.
StatusOr<std::vector<Type>> Predict(const Call& call);

// Does an action, or traces it, and tells the tapes of `context`.
StatusOr<Tensors> Act(const Context& context, Action action, Device& device,
                      Args inputs, int64_t attr = 0,
                      Callback* callback = nullptr);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_RECORD_ACTIONS_H_
