// Matrix products, for the lowerings that are built on them.

#pragma once

#include "plugins/tpu/lowering/stablehlo.h"

namespace tp::tpu {

inline bool IsHalf(DLDataType dtype) {
  return Is(dtype, kFloats) && dtype.bits == 16;
}

// As `matmul`, or `wide_matmul` if `wide`, of operands with elements. Unless
// `wide`, the caller still has to convert the result to the operands' dtype.
Value Product(const Target& target, Value a, Value b, bool wide);

}  // namespace tp::tpu
