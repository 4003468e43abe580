// What the two directions of the Python DLPack protocol share.

#ifndef TENSORPLUG_INTEROP_PYTHON_DLPACK_CAPSULE_H_
#define TENSORPLUG_INTEROP_PYTHON_DLPACK_CAPSULE_H_

#include <string>
#include <utility>

#include "interop/dlpack/check.h"
#include "interop/python/base/parameters.h"

namespace tp::python {

using tensorplug::dlpack::IsHost;

// Only its name tells which struct a capsule holds. Capsules borrow their
// names, so these are static.
template <typename Managed>
struct CapsuleName;
template <>
struct CapsuleName<DLManagedTensorVersioned> {
  static constexpr char kFresh[] = "dltensor_versioned";
  static constexpr char kUsed[] = "used_dltensor_versioned";
};
template <>
struct CapsuleName<DLManagedTensor> {
  static constexpr char kFresh[] = "dltensor";
  static constexpr char kUsed[] = "used_dltensor";
};

inline constexpr char kExchangeTableAttribute[] = "__dlpack_c_exchange_api__";
inline constexpr char kExchangeTableName[] = "dlpack_exchange_api";

// Runs `body`, turning the runtime's refusals into BufferError.
template <typename Body>
auto Exchanging(Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    if (error.code() == TP_RESOURCE_EXHAUSTED ||
        error.code() == TP_DEADLINE_EXCEEDED) {
      throw;
    }
    Raise(PyExc_BufferError, error.what());
  }
}

// Reads a version or a device: a tuple of two integers.
inline std::pair<int32_t, int32_t> ToPair(PyObject* value, const char* caller,
                                          const char* name) {
  if (!PyTuple_Check(value) || PyTuple_GET_SIZE(value) != 2) {
    Raise(PyExc_TypeError, std::string(caller) + ": " + name +
                               " must be a tuple of two integers, got " +
                               nb::repr(value).c_str());
  }
  const auto item = [&](Py_ssize_t i) {
    const int64_t number = ToInt(PyTuple_GET_ITEM(value, i), caller, name);
    if (!std::in_range<int32_t>(number)) {
      Raise(PyExc_BufferError,
            std::string(caller) + ": " + name + " is out of range");
    }
    return static_cast<int32_t>(number);
  };
  return {item(0), item(1)};
}

inline DLDevice ToDlDevice(PyObject* value, const char* caller,
                           const char* name) {
  const auto [type, id] = ToPair(value, caller, name);
  return {static_cast<DLDeviceType>(type), id};
}

inline bool IsCuda(DLDevice where) {
  return where.device_type == kDLCUDA || where.device_type == kDLCUDAManaged;
}

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_DLPACK_CAPSULE_H_
