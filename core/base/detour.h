#pragma once

#include "tensorplug/types.h"

namespace tensorplug {

// A call that is running by an alternative decomposition, such as `less` by
// `greater`. Its parts must not come back to the same op and dtypes.
struct Detour {
  const TpOp* op;
  DLDataType operands;
  DLDataType result;
  const Detour* outer;
};

}  // namespace tensorplug
