#include "core/ops/op.h"

namespace tensorplug {

std::span<const Row> AdjointRows() { return {}; }

}  // namespace tensorplug
