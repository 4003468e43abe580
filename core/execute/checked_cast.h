// Casting to the dtype that stands in for one of 64 bits. A value that does not
// fit is an error, since the wide dtype would have kept it.

#pragma once

#include "core/ops/call.h"

namespace tensorplug {

// The kernel of the internal op. It waits for its input's device.
Status RunCheckedCast(const Context& context, Call& call);

// `tensor` itself if `device` holds its dtype, and otherwise a copy on the CPU
// in the dtype that stands in for it there.
StatusOr<TensorRef> NarrowFor(const Context& context, Tensor& tensor,
                              const Device& device);

}  // namespace tensorplug
