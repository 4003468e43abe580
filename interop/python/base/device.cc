#include "interop/python/base/device.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "interop/python/base/dtype.h"
#include "interop/python/base/invoke.h"
#include "interop/python/module.h"
#include "tensorplug/plugin.h"

namespace tp::python {
namespace {

struct DeviceObject {
  TpDevice* device;
};

// Guarded by the GIL. Nothing is removed, so identity is equality.
auto& wrapped = *new std::unordered_map<TpDevice*, PyObject*>;
auto& opened = *new std::unordered_map<std::string, TpDevice*>;

// The runtime's fork handler waits for the plugins that are loading or opening,
// and one that is written in Python needs the GIL that the forking thread has.
// So Python takes this lock before it forks, which lets go of the GIL.
nb::handle plugins_lock;

template <typename Body>
void InvokeOnPlugins(Body body) {
  AcquireOrPark([] {
    Py_XDECREF(PyObject_CallMethod(plugins_lock.ptr(), "acquire", nullptr));
  });
  Require(PyErr_Occurred() == nullptr);
  try {
    Invoke(false, body);
  } catch (const std::exception&) {
    plugins_lock.attr("release")();
    throw;
  }
  plugins_lock.attr("release")();
}

// Entry points are slow to read, so only a miss consults them.
TpDevice* Open(const char* spec) {
  TpDevice* device = nullptr;
  const auto open = [&] { return api->device_open(spec, &device); };
  try {
    InvokeOnPlugins(open);
  } catch (const Error& error) {
    if (error.code() != TP_NOT_FOUND) throw;
    CallPackage("tensorplug._entry_points", "register_folders");
    InvokeOnPlugins(open);
  }
  return device;
}

nb::list ListSpecs() {
  std::vector<std::string> specs;
  const auto visit = [](void* state, const TpPluginInfo* info) {
    if (info->error != nullptr || info->min_components > 0) return;
    for (int32_t i = 0; i < info->num_devices; ++i) {
      static_cast<std::vector<std::string>*>(state)->push_back(
          std::string(info->kind) + ":" + std::to_string(i));
    }
  };
  InvokeOnPlugins([&] { return api->plugin_list(visit, &specs); });
  nb::list result;
  for (const std::string& spec : specs) result.append(spec);
  return result;
}

nb::dict Memory(const DeviceObject& self) {
  TpMemory memory = {.struct_size = sizeof memory};
  Invoke(false, [&] { return api->device_memory(self.device, &memory); });
  const auto figure = [](int64_t bytes) {
    return bytes < 0 ? nb::none() : nb::cast(bytes);
  };
  nb::dict figures;
  figures["in_use"] = figure(memory.in_use);
  figures["cached"] = figure(memory.cached);
  figures["limit"] = figure(memory.limit);
  return figures;
}

nb::tuple Components(const DeviceObject& self) {
  nb::list components;
  for (TpDevice* component :
       std::span(self.device->components, self.device->num_components)) {
    components.append(Wrap(component));
  }
  return nb::tuple(components);
}

nb::object MeshOf(const DeviceObject& self) {
  return self.device->hooks->shard != nullptr ? Wrap(self.device->components[0])
                                              : nb::none();
}

bool Holds(const TpDevice& device, DLDataType dtype) {
  return device.dtypes == nullptr ||
         std::any_of(device.dtypes, device.dtypes + device.num_dtypes,
                     [&](DLDataType held) { return held == dtype; });
}

nb::tuple Dtypes(const DeviceObject& self) {
  nb::list dtypes;
  DLDataType dtype;
  for (size_t i = 0; api->dtype_at(i, &dtype); ++i) {
    if (Holds(*self.device, dtype)) dtypes.append(Wrap(dtype));
  }
  return nb::tuple(dtypes);
}

// The bytes of a str, bytes or os.PathLike, checked to hold no null.
nb::bytes EncodePath(nb::handle path) {
  PyObject* encoded = nullptr;
  Require(PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&encoded)) != 0);
  return nb::steal<nb::bytes>(encoded);
}

}  // namespace

TpDevice* Cpu() {
  static TpDevice* cpu = nullptr;
  if (cpu == nullptr) cpu = Open("cpu");
  return cpu;
}

// Opening releases the GIL, so a guarded static could deadlock with a thread
// that waits for the guard while it holds the GIL.
TpDevice* DefaultDevice() {
  static TpDevice* device = nullptr;
  if (device == nullptr) device = Open(nullptr);
  return device;
}

nb::object Wrap(TpDevice* device) {
  auto found = wrapped.find(device);
  if (found == wrapped.end()) {
    nb::object object = nb::cast(DeviceObject{device});
    api->device_retain(device);
    found = wrapped.emplace(device, object.release().ptr()).first;
  }
  return nb::borrow(found->second);
}

TpDevice* ToDevice(nb::handle value) {
  if (value.is_none()) return DefaultDevice();
  if (nb::isinstance<DeviceObject>(value)) {
    return nb::inst_ptr<DeviceObject>(value)->device;
  }
  if (!PyUnicode_Check(value.ptr())) {
    Raise(PyExc_TypeError,
          "expected a device or a spec such as 'cpu', got " + TypeName(value));
  }
  const std::string spec = EncodePath(value).c_str();
  if (const auto found = opened.find(spec); found != opened.end()) {
    return found->second;
  }
  TpDevice* device = Open(spec.c_str());
  opened.emplace(spec, device);
  return device;
}

TpDevice* TryDevice(nb::handle value) noexcept {
  try {
    return ToDevice(value);
  } catch (const std::exception&) {
    return nullptr;
  }
}

void BindDevices(nb::module_& module) {
  plugins_lock = CallPackage("_thread", "RLock").release();
  CallPackage("posix", "register_at_fork",
              nb::arg("before") = plugins_lock.attr("acquire"),
              nb::arg("after_in_parent") = plugins_lock.attr("release"),
              nb::arg("after_in_child") = plugins_lock.attr("release"));

  nb::class_<DeviceObject>(
      module, "Device", nb::is_final(),
      "An open device. Its str is its canonical spec, such as 'cpu:0'.")
      .def_prop_ro(
          "kind", [](const DeviceObject& self) { return self.device->kind; },
          "The kind of its plugin, such as 'cpu'.")
      .def_prop_ro("mesh", MeshOf,
                   "The device that it splits whole tensors over, or None.")
      .def_prop_ro("components", Components,
                   "The devices that it is made of or wraps.")
      .def_prop_ro("dtypes", Dtypes, "The dtypes that it can hold.")
      .def("memory", Memory,
           "Returns the bytes 'in_use', 'cached' and 'limit'; None if unknown.")
      .def(
          "synchronize",
          [](const DeviceObject& self) {
            Invoke(false,
                   [&] { return api->wait(Context(), self.device, nullptr); });
          },
          "Waits for all its queued work.")
      .def("__str__",
           [](const DeviceObject& self) { return self.device->name; })
      .def("__reduce__",
           [](const DeviceObject& self) {
             return nb::make_tuple(
                 nb::module_::import_("tensorplug").attr("device"),
                 nb::make_tuple(self.device->name));
           })
      .def(
          "__repr__",
          [](const DeviceObject& self) {
            return nb::str("tensorplug.device({!r})").format(self.device->name);
          })
      .attr("__module__") = "tensorplug";

  module.def(
      "device", [](nb::handle spec) { return Wrap(ToDevice(spec)); },
      nb::arg().none());
  module.def(
      "note_failure",
      [](nb::handle spec, nb::handle exception) {
        NoteFailure(TryDevice(spec), exception);
      },
      nb::arg().none(), nb::arg());
  module.def("list_specs", ListSpecs);
  module.def("add_plugin_dir", [](nb::handle path) {
    const nb::bytes encoded = EncodePath(path);
    const char* folder = encoded.c_str();
    Invoke(false, [&] { return api->plugin_add_dir(folder); });
  });
  module.def(
      "load_plugin",
      [](nb::handle path) {
        const nb::bytes encoded = EncodePath(path);
        const char* file = encoded.c_str();
        const char* kind = nullptr;
        InvokeOnPlugins([&] { return api->plugin_load(file, &kind); });
        return kind;
      },
      nb::arg().none());
}

}  // namespace tp::python
