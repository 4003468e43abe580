// A dry run routes a call without running any kernel, to learn whether it would
// fall back and how many kernels it would take. Each answer is cached by the
// call's signature.

#pragma once

#include <optional>

#include "core/base/signature_cache.h"
#include "core/ops/decompositions/table.h"

namespace tensorplug {

// Adds all that a kernel would see of the call, except for the elements.
void AddSignature(const Call& call, CacheKey& key);

struct Choice {
  Decomposition way;
  int64_t kernels;  // How many it runs.
};

// Of the decompositions of a bound call in which no part falls back, the one
// that runs the fewest kernels. Declines if there is none.
StatusOr<Choice> ChooseDecomposition(const Context& context, const Call& call);

// In a dry run, counts `kernels` kernels, and gives the call results that have
// no payload.
void CountAsRun(const Context& context, Call& call, int64_t kernels);

// In a dry run that lists missing kernels, stands in for a fallback.
Status ListMissingKernels(const Context& context, Call& call);

}  // namespace tensorplug
