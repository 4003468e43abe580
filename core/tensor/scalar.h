// Host scalars: numbers that have no device or dtype until an op gives them
// one.

#pragma once

#include "core/tensor/tensor.h"

namespace tensorplug {

StatusOr<TensorRef> MakeScalar(DLDataType dtype, const void* value);

// Its real part, without rounding, whatever its dtype.
long double RealPart(const TpTensor& scalar);

// False if `dtype` is an integer type whose range the scalar is outside of.
bool ScalarFits(const TpTensor& scalar, DLDataType dtype);

struct Element {
  DLDataType dtype;
  alignas(16) char bytes[16];
};

// The scalar as an element of `dtype`. If C++ has no such type, the element has
// another dtype, which the CPU device can cast to `dtype`.
StatusOr<Element> ConvertScalar(const TpTensor& scalar, DLDataType dtype);

}  // namespace tensorplug
