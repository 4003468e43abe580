#include "core/ops/op.h"

namespace tensorplug {

std::span<const Row> FftRows() { return {}; }

}  // namespace tensorplug
