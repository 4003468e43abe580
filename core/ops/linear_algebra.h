// The rules of `matmul`, which its wider form shares.

#pragma once

#include "core/ops/backward.h"

namespace tensorplug {

Status MatmulShape(Call& call);
void MatmulAxes(Axes& axes);
Expr MatmulBackward(const Backward& b);

}  // namespace tensorplug
