#pragma once

#include "core/base/shape.h"

namespace tensorplug {

// `shape` with its `count` axes from `axis` on made into one.
Dims MergedShape(Ints shape, int64_t axis, int64_t count);

}  // namespace tensorplug
