// Tells a device that spans processes of the calls on it that fail. This
// process may then skip collectives that the others make, and the device must
// know that; see TpHooks.note_failure.

#pragma once

#include <tuple>

#include "core/abi/guard.h"

namespace tensorplug {

// Each tells the device that a call with this argument was to run on. The
// argument may be one that the call has refused. None allocates.
void NoteFailure(TpDevice* device_or_default, const TpError& error);
void NoteFailure(const TpTensor* tensor, const TpError& error);
void NoteFailure(TpVariable* variable, const TpError& error);
void NoteFailure(TpFunction* function, const TpError& error);
void NoteFailure(const TpCall* call, const TpError& error);
void NoteFailure(const TpGradient* request, const TpError& error);

// As Guarded, for a function that computes or places tensors. Its one argument
// of the type `Subject` says on which device.
template <auto Function, typename Subject, typename... Args>
TpError* Noted(Args... args) noexcept {
  TpError* error = Guarded<Function>(args...);
  if (error != nullptr) [[unlikely]] {
    NoteFailure(std::get<Subject>(std::tuple(args...)), *error);
  }
  return error;
}

}  // namespace tensorplug
