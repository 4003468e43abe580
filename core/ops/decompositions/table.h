// The ways to compute an op from others, on a device that has no kernel for it.
//
// An op's own row may have a decomposition, which tapes and programs use too.
// The files of this folder take every other op down to the primitives, and none
// of these decompositions leads back to its own op. They also hold
// alternatives, such as `less` by `greater`, for a device whose kernels are not
// the primitives. Those can lead in a circle, which a Detour prevents.

#pragma once

#include "core/base/detour.h"
#include "core/ops/expr.h"

namespace tensorplug {

struct Decomposition {
  // As in OpDef.
  Expr (*decompose)(const Scope& s) = nullptr;
  StatusOr<Tensors> (*decompose_all)(const Scope& s) = nullptr;
  bool is_alternative = false;
};

// Whether the call is for the same op and dtypes as an alternative that is
// being expanded in this context, and so would lead in a circle.
bool LeadsBack(const Context& context, const Call& call);

// The decompositions that may suit a bound call. That of its row comes first.
absl::InlinedVector<Decomposition, 4> DecompositionsOf(const Context& context,
                                                       const Call& call);

// Runs the parts of a bound call whose inputs are converted. It may decline.
Status DecomposeBy(const Decomposition& way, const Context& context, Call& call,
                   Runner run);

}  // namespace tensorplug
