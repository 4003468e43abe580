#include "interop/python/composite.h"

#include <vector>

#include "interop/python/arguments.h"
#include "interop/python/call.h"
#include "interop/python/device.h"
#include "interop/python/tensor.h"

namespace tp::python {
namespace {

nb::object PackParts(const nb::list& values, nb::handle spec) {
  TpDevice* device = ToDevice(spec);
  std::vector<Tensor> held;
  std::vector<const TpTensor*> parts;
  for (const nb::handle value : values) {
    parts.push_back(held.emplace_back(ToTensor(value, "pack")).get());
  }
  Tensor result;
  Invoke(false, [&] {
    return api->pack(Context(), device, parts.data(), parts.size(),
                     result.out());
  });
  return Wrap(std::move(result));
}

nb::list UnpackParts(nb::handle value) {
  const Tensor tensor = ToTensor(value, "unpack");
  std::vector<Tensor> parts(tensor->device->num_components);
  std::vector<TpTensor*> raw(parts.size());
  Invoke(false, [&] {
    TpError* error =
        api->unpack(Context(), tensor.get(), raw.data(), raw.size());
    for (size_t i = 0; error == nullptr && i < raw.size(); ++i) {
      *parts[i].out() = raw[i];
    }
    return error;
  });
  nb::list result;
  for (Tensor& part : parts) result.append(Wrap(std::move(part)));
  return result;
}

nb::object ShardTensor(nb::handle value, nb::handle spec, nb::handle where) {
  const Tensor tensor = ToTensor(value, "shard");
  TpDevice* device = ToDevice(spec);
  const int64_t axis = ToInt(where, "shard", "axis");
  Tensor result;
  Invoke(false, [&] {
    return api->shard(Context(), tensor.get(), device, axis, result.out());
  });
  return Wrap(std::move(result));
}

nb::object UnshardTensor(nb::handle value, nb::handle where) {
  const Tensor tensor = ToTensor(value, "unshard");
  const int64_t axis = ToInt(where, "unshard", "axis");
  Tensor result;
  Invoke(false, [&] {
    return api->unshard(Context(), tensor.get(), axis, result.out());
  });
  return Wrap(std::move(result));
}

}  // namespace

void BindComposites(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("pack", PackParts, nb::arg(), any);
  module.def("unpack", UnpackParts, any);
  module.def("shard", ShardTensor, any, any, any);
  module.def("unshard", UnshardTensor, any, any);
}

}  // namespace tp::python
