// A tensor's type, on its own.

#ifndef TENSORPLUG_CORE_TENSOR_TYPE_H_
#define TENSORPLUG_CORE_TENSOR_TYPE_H_

#include <string>

#include "core/tensor/tensor.h"

namespace tensorplug {

struct Type {
  static Type Of(const TpTensor& tensor);
  // Checks what a caller gave.
  static StatusOr<Type> From(const TpType& type);
  bool Matches(const TpTensor& tensor) const;
  // As in "float32[2, ?]".
  std::string Text() const;

  Ref<Device> device;
  DLDataType dtype{};
  Dims shape;
  uint32_t varies = 0;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_TENSOR_TYPE_H_
