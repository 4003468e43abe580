// DLPack's table of C functions, by which other libraries skip Python calls.

#include <cstdint>
#include <exception>

#include "interop/python/base/tensor.h"
#include "interop/python/dlpack/capsule.h"
#include "interop/python/dlpack/export.h"
#include "interop/python/dlpack/import.h"
#include "interop/python/module.h"

namespace tp::python {
namespace {

// The stream that a consumer will work in. It asks for the stream by DLDevice,
// and kDLExtDev could be any plugin's, so such a device hands its work over to
// the default stream.
intptr_t WorkStreamOf(const TpDevice& device) {
  return device.dl_device.device_type == kDLExtDev ? 0 : device.stream;
}

// May be called without the GIL.
int Allocate(DLTensor* prototype, DLManagedTensorVersioned** out,
             void* error_context,
             void (*set_error)(void*, const char*, const char*)) {
  try {
    if (prototype->ndim < 0 ||
        (prototype->ndim > 0 && prototype->shape == nullptr)) {
      throw Error(TP_INVALID_ARGUMENT, "the prototype has no valid shape");
    }
    Device device;
    Check(api->device_open_dlpack(prototype->device, device.out()));
    const Ints shape(prototype->shape, prototype->ndim);
    const TpExport how = {.struct_size = sizeof how, .stream = device->stream};
    *out = ToDlpack(Op("empty")({}, {shape, prototype->dtype}, device), &how)
               .release();
    return 0;
  } catch (const Error& error) {
    set_error(
        error_context,
        error.code() == TP_RESOURCE_EXHAUSTED ? "MemoryError" : "BufferError",
        error.what());
  } catch (const std::exception& error) {
    set_error(error_context, "MemoryError", error.what());
  }
  return -1;
}

// The consumer goes on in the stream that WorkStream gives. That orders its
// work at no cost, and a device without streams finishes the tensor first.
int FromObject(void* object, DLManagedTensorVersioned** out) {
  return Slot([&] {
    const Tensor tensor =
        ToTensor(static_cast<PyObject*>(object), kExchangeTableAttribute);
    *out = Export(tensor, {.struct_size = sizeof(TpExport),
                           .stream = WorkStreamOf(*tensor->device)})
               .release();
    return 0;
  });
}

int ToObject(DLManagedTensorVersioned* managed, void** out) {
  return Slot([&] {
    *out = Wrap(Import(managed, nullptr, TP_COPY_IF_NEEDED)).release().ptr();
    return 0;
  });
}

int WorkStream(DLDeviceType type, int32_t id, void** stream) {
  return Slot([&] {
    *stream = nullptr;
    if (type == kDLExtDev) return 0;
    Device device;
    Exchanging(
        [&] { Check(api->device_open_dlpack({type, id}, device.out())); });
    *stream = reinterpret_cast<void*>(device->stream);
    return 0;
  });
}

}  // namespace

void BindExchangeTable() {
  // The optional export of a bare DLTensor is left out: with no flags, it would
  // hand out read-only memory as writable.
  static DLPackExchangeAPI table = {
      .header = {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}},
      .managed_tensor_allocator = Allocate,
      .managed_tensor_from_py_object_no_sync = FromObject,
      .managed_tensor_to_py_object_no_sync = ToObject,
      .current_work_stream = WorkStream};
  nb::setattr(reinterpret_cast<PyObject*>(tensor_type), kExchangeTableAttribute,
              Own(PyCapsule_New(&table, kExchangeTableName, nullptr)));
}

}  // namespace tp::python
