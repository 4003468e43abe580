// Tensors as text for people.

#pragma once

#include "core/base/context.h"
#include "core/tensor/tensor.h"

namespace tensorplug {

// Values that cannot be read appear as a placeholder with the reason.
std::string Print(const Context& context, Tensor& tensor, TpPrint what);

}  // namespace tensorplug
