// The derivatives of factorisations.
//
// Those of eigenvectors and singular vectors need distinct eigenvalues or
// singular values, and a loss that does not depend on a complex vector's phase.
// Of vectors that only complete a basis, it may depend on just the span.

#pragma once

#include "core/ops/backward.h"

namespace tensorplug::linalg {

using DerivativeRule = Expr(const Backward& b);
DerivativeRule CholeskyDerivative, SolveDerivative, DetDerivative,
    SlogdetDerivative, QrDerivative, SvdDerivative, SvdvalsDerivative,
    EighDerivative, EigvalshDerivative, EigDerivative, EigvalsDerivative;

}  // namespace tensorplug::linalg
