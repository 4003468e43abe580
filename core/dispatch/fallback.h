// Soft placement: running on the CPU an op that its device cannot.

#ifndef TENSORPLUG_CORE_DISPATCH_FALLBACK_H_
#define TENSORPLUG_CORE_DISPATCH_FALLBACK_H_

#include <map>
#include <string>
#include <utility>

#include "core/base/context.h"
#include "core/ops/op.h"

namespace tensorplug {

// Copies the inputs of a bound call to the CPU, and the result back.
StatusOr<TensorRef> FallBack(const Context& context, Call& call);

// By op and device name.
using FallbackCounts = std::map<std::pair<std::string, std::string>, int64_t>;
FallbackCounts CountedFallbacks();

// A sink with no `write` restores stderr.
void SetWarningSink(TpSink sink);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DISPATCH_FALLBACK_H_
