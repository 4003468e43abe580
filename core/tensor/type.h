#pragma once

#include <algorithm>
#include <string>

#include "core/tensor/tensor.h"

namespace tensorplug {

// Whoever keeps a type also keeps its device open.
struct Type {
  static Type Of(const TpTensor& tensor);
  // Checks what a caller gave.
  static StatusOr<Type> From(const TpType& type);
  bool Matches(const TpTensor& x) const {
    // Giving a comparison spares a call of memcmp.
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
