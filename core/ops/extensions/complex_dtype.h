// The dtype of spectra and eigenvalues.

#ifndef TENSORPLUG_CORE_OPS_EXTENSIONS_COMPLEX_DTYPE_H_
#define TENSORPLUG_CORE_OPS_EXTENSIONS_COMPLEX_DTYPE_H_

#include "core/base/dtype.h"

namespace tensorplug {

// The least complex dtype that holds a float, and any other as it is.
constexpr DLDataType ComplexDtype(DLDataType dtype) {
  if (CategoryOf(dtype) != kFloats) return dtype;
  return dtype.bits == 64 ? kComplex128 : kComplex64;
}

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_EXTENSIONS_COMPLEX_DTYPE_H_
