// The buffer protocol, in both directions, on top of DLPack.

#include <bit>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/gil.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/tensor.h"
#include "interop/python/base/type_parts.h"
#include "interop/python/dlpack/capsule.h"
#include "interop/python/dlpack/export.h"
#include "interop/python/dlpack/import.h"
#include "interop/python/module.h"

namespace tp::python {
namespace {

static_assert(std::endian::native == std::endian::little);

struct Format {
  const char* code;  // Of the struct module.
  DLDataType dtype;
};

// The first row of a dtype is the one that NumPy takes for its own.
constexpr Format kFormats[] = {
    {"?", kDtypeOf<bool>},
    {"b", kDtypeOf<int8_t>},
    {"B", kDtypeOf<uint8_t>},
    {"h", kDtypeOf<int16_t>},
    {"H", kDtypeOf<uint16_t>},
    {"i", kDtypeOf<int32_t>},
    {"I", kDtypeOf<uint32_t>},
    {"l", kDtypeOf<long>},
    {"L", kDtypeOf<unsigned long>},
    {"q", kDtypeOf<int64_t>},
    {"Q", kDtypeOf<uint64_t>},
    {"n", kDtypeOf<Py_ssize_t>},
    {"N", kDtypeOf<size_t>},
    {"e", kFloat16},
    {"f", kDtypeOf<float>},
    {"d", kDtypeOf<double>},
    {"Zf", kComplex64},
    {"Zd", kComplex128},
};

// ------------------------------------------------------------- Export ----

// Keeps the memory alive even if a write rebinds the Tensor object.
struct Exported {
  DlpackPtr managed;
  std::vector<Py_ssize_t> shape;
  std::vector<Py_ssize_t> strides;
};

const char* FormatOf(DLDataType dtype) {
  for (const Format& format : kFormats) {
    if (format.dtype == dtype) return format.code;
  }
  Raise(PyExc_BufferError,
        "the buffer protocol has no format for " + NameOf(dtype));
}

void CheckOrder(const Py_buffer& view, int flags) {
  const auto wants = [&](int request) { return (flags & request) == request; };
  char order = 0;
  if (wants(PyBUF_ANY_CONTIGUOUS)) order = 'A';
  if (wants(PyBUF_F_CONTIGUOUS)) order = 'F';
  if (wants(PyBUF_C_CONTIGUOUS) || !wants(PyBUF_STRIDES)) order = 'C';
  if (order != 0 && PyBuffer_IsContiguous(&view, order) == 0) {
    Raise(PyExc_BufferError, "the tensor is not contiguous; copy it first");
  }
}

int GetBuffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  return Slot([&] {
    const Tensor tensor(Peek(self));
    if (!IsHost(tensor->device->dl_device)) {
      Raise(PyExc_BufferError, std::string("a tensor on ") +
                                   tensor->device->name +
                                   " has no host buffer; use to_device('cpu')");
    }
    const char* format = FormatOf(tensor->dtype);
    auto exported = std::make_unique<Exported>(Exported{Export(
        tensor, {.struct_size = sizeof(TpExport), .copy = TP_COPY_NEVER})});
    // A view that its device had to copy can be written to through a mirror.
    if (tensor->flags == TP_TENSOR_INDIRECT && !IsHostDevice(tensor->device) &&
        (exported->managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
      exported->managed =
          Export(InvokeForTensor(false, api->mirror, tensor.get()),
                 {.struct_size = sizeof(TpExport)});
    }
    const DLTensor& source = exported->managed->dl_tensor;
    const bool read_only =
        (exported->managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
    if (read_only && (flags & PyBUF_WRITABLE) != 0) {
      Raise(PyExc_BufferError, "the tensor is read-only");
    }
    const Py_ssize_t size = source.dtype.bits / 8;
    for (int32_t i = 0; i < source.ndim; ++i) {
      exported->shape.push_back(source.shape[i]);
      exported->strides.push_back(source.strides[i] * size);
    }
    // Consumers take a null address for a failure, even with no elements.
    alignas(64) static char nothing;
    Py_buffer full = {
        .buf = source.data != nullptr
                   ? static_cast<char*>(source.data) + source.byte_offset
                   : &nothing,
        .len = static_cast<Py_ssize_t>(tp_num_bytes(tensor.get())),
        .itemsize = size,
        .readonly = read_only ? 1 : 0,
        .ndim = source.ndim,
        .format = const_cast<char*>(format),
        .shape = exported->shape.data(),
        .strides = exported->strides.data()};
    CheckOrder(full, flags);
    if ((flags & PyBUF_FORMAT) == 0) full.format = nullptr;
    if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) full.strides = nullptr;
    if ((flags & PyBUF_ND) == 0) {
      full.ndim = 1;
      full.shape = nullptr;
    }
    full.obj = Py_NewRef(self);
    full.internal = exported.release();
    *view = full;
    return 0;
  });
}

void ReleaseBuffer(PyObject* /*self*/, Py_buffer* view) {
  KeepingError([&] { delete static_cast<Exported*>(view->internal); });
}

// ------------------------------------------------------------- Import ----

struct Imported {
  DLManagedTensorVersioned managed;
  nb::object memory;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

// Runs on any thread. Once the interpreter shuts down, the buffer is left be.
void DeleteImported(DLManagedTensorVersioned* managed) {
  if (Py_IsInitialized() == 0) return;
  // Freeing it may release the GIL and take it again.
  AcquireOrPark([managed] {
    const PyGILState_STATE state = PyGILState_Ensure();
    KeepingError([&] { delete static_cast<Imported*>(managed->manager_ctx); });
    PyGILState_Release(state);
  });
}

DLDataType DtypeOf(const Py_buffer& view) {
  std::string_view code = view.format;
  if (code.find_first_of("@=<") == 0) code.remove_prefix(1);
  for (const Format& format : kFormats) {
    if (code != format.code) continue;
    // With a prefix, the size of an integer need not be the native one.
    DLDataType dtype = format.dtype;
    dtype.bits = static_cast<uint8_t>(view.itemsize * 8);
    return dtype;
  }
  Raise(PyExc_TypeError,
        std::string("asarray: no dtype matches the buffer format '") +
            view.format + "'");
}

nb::object FromBuffer(nb::handle source, nb::handle copy) {
  auto imported = std::make_unique<Imported>();
  imported->memory = Own(PyMemoryView_FromObject(source.ptr()));
  const Py_buffer* view = PyMemoryView_GET_BUFFER(imported->memory.ptr());
  const DLDataType dtype = DtypeOf(*view);
  bool expressible = view->suboffsets == nullptr;
  for (int i = 0; i < view->ndim; ++i) {
    expressible &= view->shape[i] < 2 || view->strides[i] % view->itemsize == 0;
  }
  if (!expressible) {
    if (ToCopy(copy) == TP_COPY_NEVER) {
      Raise(PyExc_ValueError, "asarray: the buffer's layout needs a copy");
    }
    imported->memory =
        Own(PyMemoryView_GetContiguous(source.ptr(), PyBUF_READ, 'C'));
    view = PyMemoryView_GET_BUFFER(imported->memory.ptr());
  }
  for (int i = 0; i < view->ndim; ++i) {
    imported->shape.push_back(view->shape[i]);
    imported->strides.push_back(view->strides[i] / view->itemsize);
  }
  imported->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = imported.get(),
      .deleter = DeleteImported,
      .flags = view->readonly != 0 ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      .dl_tensor = {.data = view->buf,
                    .device = {kDLCPU, 0},
                    .ndim = view->ndim,
                    .dtype = dtype,
                    .shape = imported->shape.data(),
                    .strides = imported->strides.data()}};
  return Wrap(Import(&imported.release()->managed, nullptr,
                     expressible ? TP_COPY_IF_NEEDED : TP_COPY_ALWAYS));
}

// The same memory as another dtype of the same size, for the dtypes that NumPy
// holds but does not exchange.
nb::object Reinterpret(nb::handle value, nb::handle type) {
  const Tensor tensor = ToTensor(value, "reinterpret");
  const DLDataType dtype = ToDtype(type, "reinterpret");
  if (dtype.bits != tensor->dtype.bits)
    RefuseImport("the dtypes differ in size");
  DlpackPtr managed = Export(tensor, {.struct_size = sizeof(TpExport)});
  managed->dl_tensor.dtype = dtype;
  return Wrap(Import(managed.release(), tensor->device, TP_COPY_IF_NEEDED));
}

}  // namespace

void AddBufferExport(TypeParts& parts) {
  parts.AddSlot(Py_bf_getbuffer, GetBuffer);
  parts.AddSlot(Py_bf_releasebuffer, ReleaseBuffer);
}

void BindBufferImport(nb::module_& module) {
  module.def("from_buffer", FromBuffer, nb::arg().none(), nb::arg().none());
  module.def("reinterpret", Reinterpret);
}

}  // namespace tp::python
