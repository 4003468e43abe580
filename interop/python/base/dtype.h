// tensorplug.DType: one Python object for each dtype of the runtime.

#ifndef TENSORPLUG_INTEROP_PYTHON_BASE_DTYPE_H_
#define TENSORPLUG_INTEROP_PYTHON_BASE_DTYPE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "interop/python/base/errors.h"

namespace tp::python {

inline constexpr DLDataType kComplex64 = {kDLComplex, 64, 1};
inline constexpr DLDataType kComplex128 = {kDLComplex, 128, 1};

// In the order of promotion.
enum class Kind : uint8_t { kBool, kUnsigned, kSigned, kFloat, kComplex };

Kind KindOf(DLDataType dtype);
// Empty unless `value` is a Python bool, int, float or complex.
std::optional<Kind> KindOfNumber(nb::handle value);

inline std::string NameOf(DLDataType dtype) { return api->dtype_name(dtype); }

nb::object Wrap(DLDataType dtype);
// Also takes names, Python's types of numbers, and NumPy's dtypes and scalar
// types. `caller` starts the message if `value` is none of those.
DLDataType ToDtype(nb::handle value, const char* caller);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BASE_DTYPE_H_
