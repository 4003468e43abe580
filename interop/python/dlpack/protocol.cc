#include "interop/python/dlpack/protocol.h"

#include <array>
#include <string>

#include "interop/python/base/invoke.h"
#include "interop/python/dlpack/capsule.h"
#include "interop/python/dlpack/import.h"

namespace tp::python {
namespace {

// The arguments of __dlpack__ that are not null.
struct Request {
  nb::object stream;  // Null for host memory.
  nb::object dl_device;
  PyObject* copy = nullptr;
};

// Older producers know fewer keywords, and the import makes up for those.
nb::object AskMethod(PyObject* source, const Request& request) {
  static PyObject* const kMethod = Intern("__dlpack__");
  // From the oldest to the newest.
  static const std::array kKeywords = {Intern("stream"), Intern("max_version"),
                                       Intern("dl_device"), Intern("copy")};
  // Some producers have no default for the stream.
  const std::array values = {
      request.stream.is_valid() ? request.stream.ptr() : Py_None, OurVersion(),
      request.dl_device.ptr(), request.copy};
  std::array<PyObject*, 1 + values.size()> args = {source};
  std::array<PyObject*, values.size()> names{};
  size_t count = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == nullptr) continue;
    names[count] = kKeywords[i];
    args[++count] = values[i];
  }
  for (;; --count) {
    // This reads only the first `count` names.
    const nb::object keywords =
        Own(PyTuple_Pack(count, names[0], names[1], names[2], names[3]));
    PyObject* capsule = PyObject_VectorcallMethod(
        kMethod, args.data(), 1, count > 0 ? keywords.ptr() : nullptr);
    if (capsule != nullptr) return nb::steal(capsule);
    Require(count > 0 && PyErr_ExceptionMatches(PyExc_TypeError) != 0);
    PyErr_Clear();
  }
}

// Opens the `cuda` device for a GPU, as DLPack numbers it. In an MPI job the
// kind's ordinals start at a later GPU than the driver's first, so each is
// tried.
void OpenCuda(int gpu) {
  for (int ordinal = 0; ordinal <= gpu; ++ordinal) {
    const TpDevice* device = ToDevice(nb::str("cuda:{}").format(ordinal));
    if (device->dl_device.device_id == gpu) return;
  }
}

// The device on which memory of `where` is imported unless one is named.
Device OwnerOf(DLDevice where, bool may_open) {
  Device owner;
  const auto find = [&] { return api->device_open_dlpack(where, owner.out()); };
  try {
    Invoke(false, find);
  } catch (const Error& unknown) {
    if (!may_open || where.device_type != kDLCUDA) throw;
    try {
      OpenCuda(where.device_id);
    } catch (const Error& error) {
      throw Error(error.code(),
                  std::string(unknown.what()) + "; " + error.what());
    }
    Invoke(false, find);
  }
  return owner;
}

// Sets the `stream` or the `dl_device` of the request, by where the producer's
// memory is.
void AddressDevice(PyObject* source, const TpDevice* device, TpCopy copy,
                   Request& request) {
  static PyObject* const kMethod = Intern("__dlpack_device__");
  if (PyObject_HasAttr(source, kMethod) == 0) return;
  // If no plugin can address the memory, the producer must copy it to the host.
  const bool may_use_host = device != nullptr && copy != TP_COPY_NEVER;
  const auto use_host = [&] {
    request.dl_device = nb::make_tuple(static_cast<int>(kDLCPU), 0);
  };
  const nb::object answer =
      nb::steal(PyObject_CallMethodNoArgs(source, kMethod));
  if (!answer.is_valid()) {
    // DLPack has no name for the memory, as for that of a TPU.
    Require(may_use_host && PyErr_ExceptionMatches(PyExc_BufferError) != 0);
    PyErr_Clear();
    return use_host();
  }
  const DLDevice where = ToDlDevice(answer.ptr(), "from_dlpack",
                                    "the result of __dlpack_device__");
  if (IsHost(where)) return;

  Device owner;
  if (device == nullptr || device->dl_device.device_type != where.device_type ||
      device->dl_device.device_id != where.device_id) {
    try {
      owner = OwnerOf(where, device == nullptr);
    } catch (const Error& error) {
      if (!may_use_host) Raise(PyExc_BufferError, error.what());
      return use_host();
    }
    device = owner.get();
  }
  if (device->stream != 0 || where.device_type == kDLROCM) {
    request.stream = nb::int_(device->stream);
  } else {
    // CUDA's default stream is called 1.
    request.stream = IsCuda(where) ? nb::cast(1) : nb::none();
  }
}

bool HoldsCopy(PyObject* capsule) {
  const char* name = CapsuleName<DLManagedTensorVersioned>::kFresh;
  if (PyCapsule_IsValid(capsule, name) == 0) return false;
  const auto* managed = static_cast<DLManagedTensorVersioned*>(
      PyCapsule_GetPointer(capsule, name));
  return managed->version.major == DLPACK_MAJOR_VERSION &&
         (managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0;
}

}  // namespace

PyObject* OurVersion() {
  static PyObject* const kVersion =
      nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION)
          .release()
          .ptr();
  return kVersion;
}

Tensor ImportByMethod(PyObject* source, TpDevice* device, TpCopy copy,
                      uint32_t legacy_flag) {
  Request request;
  AddressDevice(source, device, copy, request);
  if (copy == TP_COPY_NEVER) request.copy = Py_False;
  bool answered = false;
  const auto ask_and_import = [&] {
    const nb::object capsule = AskMethod(source, request);
    answered = true;
    if (copy == TP_COPY_NEVER && HoldsCopy(capsule.ptr())) {
      RefuseImport("the producer made a copy, which is forbidden");
    }
    return ImportCapsule(capsule.ptr(), device, copy, legacy_flag);
  };
  try {
    // A copy is ours to make where possible: aligned, and on the right device.
    return ask_and_import();
  } catch (nb::python_error& refusal) {
    // The CPU takes any legal layout, but another device may need a dense one.
    if (copy == TP_COPY_NEVER || !refusal.matches(PyExc_BufferError) ||
        (answered && !request.stream.is_valid())) {
      throw;
    }
    request.copy = Py_True;
    try {
      return ask_and_import();
    } catch (nb::python_error& again) {
      throw again.matches(PyExc_Exception) ? refusal : again;
    }
  }
}

}  // namespace tp::python
