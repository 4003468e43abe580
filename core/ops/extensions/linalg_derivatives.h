// The derivatives of factorisations.
//
// Those of eigenvectors and singular vectors need distinct eigenvalues or
// singular values, and a loss that does not depend on a complex vector's phase.
// Of vectors that only complete a basis, it may depend on just the span.

#ifndef TENSORPLUG_CORE_OPS_EXTENSIONS_LINALG_DERIVATIVES_H_
#define TENSORPLUG_CORE_OPS_EXTENSIONS_LINALG_DERIVATIVES_H_

#include "core/ops/backward.h"

namespace tensorplug::linalg {

Expr CholeskyDerivative(const Backward& b);
Expr SolveDerivative(const Backward& b);
Expr DetDerivative(const Backward& b);
Expr SlogdetDerivative(const Backward& b);
Expr QrDerivative(const Backward& b);
Expr SvdDerivative(const Backward& b);
Expr SvdvalsDerivative(const Backward& b);
Expr EighDerivative(const Backward& b);
Expr EigvalshDerivative(const Backward& b);
Expr EigDerivative(const Backward& b);
Expr EigvalsDerivative(const Backward& b);

}  // namespace tensorplug::linalg

#endif  // TENSORPLUG_CORE_OPS_EXTENSIONS_LINALG_DERIVATIVES_H_
