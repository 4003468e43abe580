// Reads and writes a strided view of a tensor with ordinary ops, for a device
// that knows no strides.

#pragma once

#include "core/ops/call.h"

namespace tensorplug {

// Which elements of a tensor make up a view. Strides and offset count elements,
// as if that tensor were dense.
struct Layout {
  static Layout Of(const Tensor& view) {
    return {ToDims(view.dims()), ToDims(view.steps()),
            view.offset / ItemSize(view.dtype)};
  }

  bool operator==(const Layout&) const = default;

  Dims shape;
  Dims strides;
  int64_t offset;
};

// The view's elements, on the device of `base`. They go through the host at
// most once, which counts as a fallback.
StatusOr<TensorRef> Extract(const Context& context, Tensor& base,
                            const Layout& view);

// The same on the CPU, where they need not be dense. No fallback is counted.
StatusOr<TensorRef> ExtractToHost(const Context& context, Tensor& base,
                                  const Layout& view);

// Replaces `base` with a tensor that has `value`, broadcast, in the view's
// place, and that may have another shape. It is overwritten if nothing else
// holds it. The view repeats no element.
Status Insert(const Context& context, TensorRef& base, const Layout& view,
              Tensor& value);

// Replaces `x` with its elements in another shape, unless it has that one.
Status Reshape(const Context& context, TensorRef& x, Ints shape);

}  // namespace tensorplug
