// Tells a device that spans processes of the calls on it that fail. This
// process may then skip collectives that the others make, and the device must
// know that; see TpHooks.note_failure.

#pragma once

#include <type_traits>

#include "core/abi/guard.h"
#include "core/device/registry.h"

namespace tensorplug {

// Each tells the device that a call with this argument was to run on. The
// argument may be one that the call has refused. None allocates.
void NoteFailure(TpDevice* device, const TpError& error);
void NoteFailure(const TpTensor* tensor, const TpError& error);
void NoteFailure(TpTensors tensors, const TpError& error);
void NoteFailure(TpVariable* variable, const TpError& error);
void NoteFailure(TpFunction* function, const TpError& error);
void NoteFailure(const TpCall* call, const TpError& error);
void NoteFailure(const TpGradient* request, const TpError& error);

template <typename Wanted, typename First, typename... Rest>
Wanted FirstOfType(First first, Rest... rest) {
  if constexpr (std::is_same_v<First, Wanted>) {
    return first;
  } else {
    return FirstOfType<Wanted>(rest...);
  }
}

// As Guarded, for a function that computes or places tensors. Its first
// argument of the type `Subject` says on which device.
template <auto Function, typename Subject, typename... Args>
TpError* Noted(Args... args) noexcept {
  TpError* error = Guarded<Function>(args...);
  if (error != nullptr) [[unlikely]] {
    NoteFailure(FirstOfType<Subject>(args...), *error);
  }
  return error;
}

// The same for a function that makes a tensor on a device, and takes a null one
// for the default. If it reads a tensor of a device that shards, which may take
// a collective, that device is told too.
template <auto Function, typename... Args>
TpError* NotedOnDevice(Args... args) noexcept {
  TpError* error = Guarded<Function>(args...);
  if (error == nullptr) return nullptr;
  TpDevice* device = FirstOfType<TpDevice*>(args...);
  NoteFailure(device != nullptr ? device : DefaultDeviceIfOpen(), *error);
  if constexpr ((std::is_same_v<Args, const TpTensor*> || ...)) {
    const TpTensor* source = FirstOfType<const TpTensor*>(args...);
    if (source != nullptr && source->device != nullptr &&
        Device::From(source->device)->shards()) {
      NoteFailure(source, *error);
    }
  }
  return error;
}

}  // namespace tensorplug
