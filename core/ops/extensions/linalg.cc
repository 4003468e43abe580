#include "core/ops/op.h"

namespace tensorplug {

std::span<const Row> LinalgRows() { return {}; }

}  // namespace tensorplug
