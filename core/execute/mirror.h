// A copy on the CPU whose changes go back into an indirect tensor. It lets a
// library that needs host memory, as NumPy does, write to a tensor on any
// device. Changes are found by a hash, whenever the tensor is about to be read.

#pragma once

#include "core/base/context.h"
#include "core/tensor/tensor.h"

namespace tensorplug {

// As TpRuntime.mirror.
StatusOr<TensorRef> MakeMirror(const Context& context, Tensor& tensor);

// Whether it is indirect, and its root has a mirror.
inline bool IsMirrored(Tensor& tensor) {
  return tensor.indirect() && tensor.storage().indirection().is_mirrored;
}

// For a tensor that is: writes to its root what has changed in the mirrors.
// With `detach`, that is done for the last time.
Status FlushMirrors(const Context& context, Tensor& tensor,
                    bool detach = false);

// To be called before a tensor's elements or its stamp are read.
inline Status CatchUp(const Context& context, Tensor& tensor) {
  return IsMirrored(tensor) ? FlushMirrors(context, tensor) : OkStatus();
}

}  // namespace tensorplug
