// Imports a strided view of GPU memory on a device that takes only dense
// memory. The device imports the whole span as one vector, and copies the
// view's elements out of that.

#pragma once

#include "core/execute/window.h"

namespace tensorplug {

class StridedImport {
 public:
  // Whether the view's `data` is an address that allows arithmetic, and not an
  // opaque handle.
  static bool IsPossible(const DLTensor& view);

  // Notes the view, and changes it into a vector that holds the view and starts
  // at an aligned address. `length` is where its shape is to be stored.
  StridedImport(DLTensor& view, int64_t& length);

  // Gives the view's elements, from the imported span. Declines if that would
  // take them through the host.
  StatusOr<TensorRef> Extract(const Context& context, Tensor& span) const;

 private:
  Layout view_;  // Within the span.
};

}  // namespace tensorplug
