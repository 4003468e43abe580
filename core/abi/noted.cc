#include "core/abi/noted.h"

#include "core/base/growable.h"
#include "core/device/registry.h"
#include "core/program/function.h"

namespace tensorplug {
namespace {

// The device of the first tensor that has parts, or else of any. The other
// inputs of an op may be scalars on the host.
TpDevice* DeviceAmong(TpTensors tensors) {
  TpDevice* found = nullptr;
  for (size_t i = 0; tensors.data != nullptr && i < tensors.size; ++i) {
    const TpTensor* tensor = tensors.data[i];
    if (tensor == nullptr || tensor->device == nullptr) continue;
    found = tensor->device;
    if (Device::From(found)->has_parts()) break;
  }
  return found;
}

}  // namespace

void NoteFailure(TpDevice* device, const TpError& error) {
  if (device != nullptr) Device::From(device)->NoteFailure(error.message);
}

void NoteFailure(const TpTensor* tensor, const TpError& error) {
  if (tensor != nullptr) NoteFailure(tensor->device, error);
}

void NoteFailure(TpTensors tensors, const TpError& error) {
  NoteFailure(DeviceAmong(tensors), error);
}

void NoteFailure(TpVariable* variable, const TpError& error) {
  if (variable != nullptr) NoteFailure(variable->device, error);
}

void NoteFailure(TpFunction* function, const TpError& error) {
  if (function != nullptr) NoteFailure(function->SpanningDevice(), error);
}

void NoteFailure(const TpCall* call, const TpError& error) {
  const TpCall given = KnownFields(call);
  if (given.op == nullptr) return;
  TpDevice* device = given.device;
  if (device == nullptr) device = DeviceAmong({given.inputs, given.num_inputs});
  NoteFailure(device != nullptr ? device : DefaultDeviceIfOpen(), error);
}

void NoteFailure(const TpGradient* request, const TpError& error) {
  NoteFailure(KnownFields(request).targets, error);
}

}  // namespace tensorplug
