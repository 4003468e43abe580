#include "core/abi/guard.h"

namespace tensorplug {

void AddGradientFunctions(TpRuntime&) {}

}  // namespace tensorplug
