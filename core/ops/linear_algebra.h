// The rules of `matmul`, which its wider form shares.

#pragma once

#include "core/ops/backward.h"

namespace tensorplug {

Status MatmulShape(Call& call);
Expr MatmulBackward(const Backward& b);

}  // namespace tensorplug
