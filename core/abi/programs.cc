#include "core/abi/guard.h"

namespace tensorplug {

void AddProgramFunctions(TpRuntime&) {}

}  // namespace tensorplug
