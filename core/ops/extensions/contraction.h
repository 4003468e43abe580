// The rules of the linear algebra that is only indexing and sums of products.

#ifndef TENSORPLUG_CORE_OPS_EXTENSIONS_CONTRACTION_H_
#define TENSORPLUG_CORE_OPS_EXTENSIONS_CONTRACTION_H_

#include "core/ops/op.h"

namespace tensorplug::linalg {

// Canonical: the axis is left as given, since the two ranks may differ.
Status VecdotShape(Call& call);
Expr Vecdot(const Scope& s);

Status TensordotShape(Call& call);
Expr Tensordot(const Scope& s);

Status DiagonalShape(Call& call);
Expr Diagonal(const Scope& s);

}  // namespace tensorplug::linalg

#endif  // TENSORPLUG_CORE_OPS_EXTENSIONS_CONTRACTION_H_
