// What the C functions share. Each checks its arguments, starts its errors with
// what it was doing, and lets no exception out.

#pragma once

#include <exception>
#include <new>
#include <type_traits>

#include "core/record/dispatch.h"
#include "tensorplug/runtime.h"

#define TP_REQUIRE(pointer) \
  if ((pointer) == nullptr) return Invalid("argument `" #pointer "` is null")

namespace tensorplug {

// Each sets the functions that its own file defines.
using Part = void(TpRuntime& table);
Part AddDeviceFunctions, AddTensorFunctions, AddOpFunctions,
    AddProgramFunctions, AddCacheFunctions, AddGradientFunctions,
    AddSplittingFunctions, AddDlpackFunctions, AddProfileFunctions,
    AddWrapperFunctions;

// Makes a C function of one that returns a Status.
template <auto Function, typename... Args>
TpError* Guarded(Args... args) noexcept {
  try {
    const Status status = Function(args...);
    return status.ok() ? nullptr : ToError(status);
  } catch (const std::bad_alloc&) {
    return ToError(OutOfMemory());
  } catch (const std::exception& error) {
    return NewError(TP_INTERNAL, "%s", error.what());
  } catch (...) {
    return NewError(TP_INTERNAL, "an exception of unknown type");
  }
}

// "`action` on `device`: message".
inline Status About(std::string_view action, const TpDevice* device,
                    const Status& status) {
  if (status.ok() || device == nullptr) return Prefixed(action, status);
  return Prefixed(fmt::format("{} on {}", action, device->name), status);
}

// Gives what was made to the caller.
template <typename Owner, typename Raw>
Status HandOver(Owner made, Raw** result) {
  if constexpr (std::is_same_v<Owner, Tensors>) {
    for (TensorRef& tensor : made) *result++ = tensor.release();
  } else {
    *result = made.release();
  }
  return OkStatus();
}

// The same, or else says what the error is about.
template <typename Owner, typename Raw>
Status Deliver(std::string_view action, const TpDevice* device,
               StatusOr<Owner> made, Raw** result) {
  return made.ok() ? HandOver(*std::move(made), result)
                   : About(action, device, made.status());
}

// Dispatches an internal op for a caller, whose recorders see it.
inline StatusOr<Tensors> RunInternal(const TpContext* given, const Op& op,
                                     Device& device, Args inputs,
                                     std::span<const TpAttr> attrs = {},
                                     Callback* callback = nullptr) {
  Call call(op, &device, inputs, attrs);
  call.callback = callback;
  TP_RETURN_IF_ERROR(Dispatch(Context(given, kRecorded), call));
  return call.TakeResults();
}

// For an enum whose values run from 0 to `last`.
inline Status CheckEnum(const char* type, int32_t value, int32_t last) {
  if (value >= 0 && value <= last) return OkStatus();
  return Invalid("{} is not a {}", value, type);
}

inline StatusOr<Tensor*> OnDevice(const TpTensor* tensor) {
  TP_REQUIRE(tensor);
  if (tensor->device == nullptr) {
    return Invalid("a host scalar is on no device; transfer it to one");
  }
  Tensor::From(tensor)->SyncVaries();
  return Tensor::From(tensor);
}

inline StatusOr<Args> OnDevices(TpTensors tensors) {
  if (tensors.size > 0) TP_REQUIRE(tensors.data);
  for (size_t i = 0; i < tensors.size; ++i) {
    TP_RETURN_IF_ERROR(OnDevice(tensors.data[i]).status());
  }
  return std::span(tensors.data, tensors.size);
}

}  // namespace tensorplug
