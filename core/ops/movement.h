// What other layers need of the ops that move tensors between devices.

#pragma once

#include "core/ops/expr.h"

namespace tensorplug {

// The attribute of `transfer` that stands for a TpCopy, and the reverse.
inline Attr CopyAttr(TpCopy copy) {
  return copy == TP_COPY_IF_NEEDED ? Attr() : Attr(copy == TP_COPY_ALWAYS);
}
inline TpCopy CopyOf(const TpAttr& attr) {
  if (attr.kind == TP_NONE) return TP_COPY_IF_NEEDED;
  return attr.i != 0 ? TP_COPY_ALWAYS : TP_COPY_NEVER;
}

inline Status NotComposite() { return Invalid("the device is not composite"); }

// Checks the parts of `pack`, and gives the type of its result.
StatusOr<Type> PackedType(Device& device, Args parts);

// Divides a cotangent among the components at each level that `varies` has as
// replicated, so that it counts once there.
Expr DivideAmongReplicas(const Scope& s, const Expr& cotangent,
                         uint32_t varies);
// Sums a cotangent over the components at each level that `varies` has as
// replicated. The cotangent is on the scope's device.
Expr SumOverReplicas(const Scope& s, Expr cotangent, uint32_t varies);

}  // namespace tensorplug
