// The derivatives of ops that touch a part of a tensor. Their rules make a
// whole new cotangent, so a loop over rows would take quadratic time. These
// change just that part, in place if nothing else holds the cotangent.

#pragma once

#include "core/ops/call.h"

namespace tensorplug {

// Whether AddToPart and ClearPart take the call.
bool ReadsPart(const Call& call);
bool WritesPart(const Call& call);

// Adds to `total`, the cotangent of input 0, what comes from `cotangent`, that
// of the result.
Status AddToPart(const Context& context, const Call& call, TensorRef& total,
                 const Tensor& cotangent);

// Turns the cotangent of the result into that of input 0. `written`, that of
// the values, may be null, and is copied if it could be a view of `cotangent`.
Status ClearPart(const Context& context, const Call& call, TensorRef& cotangent,
                 TensorRef& written);

}  // namespace tensorplug
