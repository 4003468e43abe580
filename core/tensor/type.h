#pragma once

#include <algorithm>
#include <string>

#include "core/tensor/tensor.h"

namespace tensorplug {

// A tensor's type. It holds no reference to its device, so whoever keeps a type
// must keep that device open.
struct Type {
  static Type Of(const TpTensor& tensor);
  // Checks what a caller gave.
  static StatusOr<Type> From(const TpType& type);
  bool Matches(const TpTensor& x) const {
    // With an explicit comparison, this is a loop and not a slower memcmp.
    return x.device == device && x.dtype == dtype && x.varies == varies &&
           std::ranges::equal(shape, ShapeOf(x), std::equal_to());
  }
  // A dense tensor of this type, with no payload.
  TensorRef Slot(uint32_t flags = 0) const {
    TensorRef slot = Tensor::Slot(*device, dtype, shape);
    slot->flags = flags;
    slot->varies = varies;
    return slot;
  }
  // As in "float32[2, ?]".
  std::string Text() const;

  Device* device = nullptr;  // Null for a host scalar.
  DLDataType dtype{};
  Dims shape;
  uint32_t varies = 0;
};

}  // namespace tensorplug
