// The dtypes that the extensions move between.

#ifndef TENSORPLUG_CORE_OPS_EXTENSIONS_DTYPES_H_
#define TENSORPLUG_CORE_OPS_EXTENSIONS_DTYPES_H_

#include "core/base/dtype.h"

namespace tensorplug {

inline constexpr auto kRealOrComplex = Category(kFloats | kComplexes);

// Of a float or a complex dtype. Halves give complex64.
constexpr DLDataType ComplexFor(DLDataType dtype) {
  if (CategoryOf(dtype) != kFloats) return dtype;
  return dtype.bits == 64 ? kComplex128 : kComplex64;
}

constexpr DLDataType RealFor(DLDataType dtype) {
  if (CategoryOf(dtype) != kComplexes) return dtype;
  return dtype.bits == 128 ? kFloat64 : kFloat32;
}

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_EXTENSIONS_DTYPES_H_
