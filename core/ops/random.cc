#include "core/ops/op.h"

namespace tensorplug {

std::span<const Row> RandomRows() { return {}; }

}  // namespace tensorplug
