// Moves tensors between devices, onto and off components, and through bytes.

#include <string>
#include <vector>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/open_tapes.h"
#include "interop/python/base/parameters.h"
#include "interop/python/base/tensor.h"
#include "interop/python/module.h"
#include "interop/python/ops/run.h"

namespace tp::python {
namespace {

nb::object TransferTensor(nb::handle value, nb::handle spec, nb::handle copy) {
  return Wrap(
      Transfer(ToTensor(value, "transfer"), ToDevice(spec), ToCopy(copy)));
}

nb::object PackParts(const nb::list& values, nb::handle spec) {
  const std::vector<Tensor> parts = ToTensors(values, "pack");
  return Wrap(Reported(parts, InvokeForTensor(false, api->pack, ToDevice(spec),
                                              Lend(parts).data, parts.size())));
}

nb::list UnpackParts(nb::handle value) {
  const Tensor tensor = ToTensor(value, "unpack");
  std::vector<Tensor> parts(tensor->device->num_components);
  Invoke(false, [&] {
    return api->unpack(Context(), tensor.get(), Out(parts), parts.size());
  });
  Report({.inputs = Lend({&tensor, 1})}, parts);
  return WrapAll(parts);
}

nb::object ShardTensor(nb::handle value, nb::handle spec, nb::handle along,
                       nb::handle level) {
  const Tensor tensor = ToTensor(value, "shard");
  TpDevice* device = ToDevice(spec);
  const int64_t axis = ToInt(along, "shard", "axis");
  return Wrap(Reported(
      tensor,
      level.is_none()
          ? InvokeForTensor(false, api->shard, tensor.get(), device, axis)
          : InvokeForTensor(false, api->shard_level, tensor.get(), device, axis,
                            ToInt(level, "shard", "level"))));
}

nb::object UnshardTensor(nb::handle value, nb::handle axis) {
  const Tensor tensor = ToTensor(value, "unshard");
  return Wrap(
      Reported(tensor, InvokeForTensor(false, api->unshard, tensor.get(),
                                       ToInt(axis, "unshard", "axis"))));
}

nb::object FromBytes(const nb::bytes& data, nb::handle dtype_object,
                     const nb::tuple& dims, nb::handle spec) {
  const DLDataType dtype = ToDtype(dtype_object, "unpickle");
  TpDevice* device = ToDevice(spec);
  std::vector<int64_t> shape;
  nb::object size = nb::int_(dtype.bits / 8);
  for (const nb::handle dim : dims) {
    shape.push_back(ToInt(dim, "unpickle", "shape"));
    size = size * nb::int_(shape.back());
  }
  if (!size.equal(nb::int_(data.size()))) {
    Raise(PyExc_ValueError, "unpickle: the bytes do not match the shape");
  }
  return Wrap(InvokeForTensor(false, api->from_host, device, dtype,
                              TpInts{shape.data(), shape.size()},
                              data.c_str()));
}

nb::object ToBytes(nb::handle object) {
  Tensor tensor = ToTensor(object, "pickle");
  CheckUntracked(tensor.get(), "pickle", "bytes");
  if (tp_num_elements(tensor.get()) == TP_UNKNOWN_DIM) {
    tensor = Transfer(tensor, Cpu());
  }
  const size_t size = tp_num_bytes(tensor.get());
  nb::object data = Own(PyBytes_FromStringAndSize(nullptr, size));
  char* bytes = PyBytes_AS_STRING(data.ptr());
  Invoke(IsBrief(tensor.get()),
         [&] { return api->to_host(Context(), tensor.get(), bytes, size); });
  return data;
}

}  // namespace

void BindMovement(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("transfer", TransferTensor, any, any, any);
  module.def("pack", PackParts, nb::arg(), any);
  module.def("unpack", UnpackParts, any);
  module.def("shard", ShardTensor, any, any, any, any);
  module.def("unshard", UnshardTensor, any, any);
  module.def("from_bytes", FromBytes);
  module.def("to_bytes", ToBytes);
  module.def("mirror", [](nb::handle value) {
    const Tensor tensor = ToTensor(value, "__array__");
    return Wrap(
        InvokeForTensor(IsBrief(tensor.get()), api->mirror, tensor.get()));
  });
  module.def("promise_constant", [](nb::handle value) {
    const Tensor tensor = ToTensor(value, "asarray");
    CheckUntracked(tensor.get(), "asarray", "constant memory");
    Tensor result;
    Invoke(false,
           [&] { return api->promise_constant(tensor.get(), result.out()); });
    return Wrap(Reported(tensor, std::move(result)));
  });
  module.def("is_replicated", [](nb::handle value) {
    // This call brings a view up to date with writes through other views.
    const Tensor tensor = ToTensor(value, "is_replicated");
    return InvokeForTensor(true, api->make_mutable, tensor.get())->varies == 0;
  });
}

}  // namespace tp::python
