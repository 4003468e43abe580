// A mirror is a copy on the CPU that is kept equal to a view of an indirect
// tensor. It lets a library that needs host memory, as NumPy does, share a
// tensor on any device. That library's writes are found by hashing, whenever
// those elements are about to be used.

#pragma once

#include <absl/functional/function_ref.h>

#include "core/base/context.h"
#include "core/tensor/tensor.h"

namespace tensorplug {

// As TpRuntime.mirror.
StatusOr<TensorRef> MakeMirror(const Context& context, Tensor& tensor);

// Whether it is indirect, and its root has a mirror.
inline bool IsMirrored(Tensor& tensor) {
  return tensor.indirect() && tensor.storage().indirection().is_mirrored;
}

// Writes to the root of a mirrored tensor what has changed in its mirrors.
Status FlushMirrors(const Context& context, Tensor& tensor);

// Flushes the tensor's mirrors, if it has any. Call it before reading the
// tensor's elements or its stamp.
inline Status CatchUp(const Context& context, Tensor& tensor) {
  return IsMirrored(tensor) ? FlushMirrors(context, tensor) : OkStatus();
}

// Calls `write`, which changes a mirrored tensor, and updates the mirrors.
Status WriteMirrored(const Context& context, Tensor& tensor,
                     absl::FunctionRef<Status()> write);

}  // namespace tensorplug
