// Adds the plugins that are written in Python, and opens their devices.

#include <nanobind/stl/string.h>

#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/invoke.h"
#include "interop/python/module.h"
#include "interop/python/plugin/bridge.h"

namespace tp::python {
namespace {

// The flags that a class may have. The others need host memory.
constexpr std::pair<const char*, uint32_t> kDeviceFlags[] = {
    {"thread_safe", TP_DEVICE_THREAD_SAFE},
    {"fork_safe", TP_DEVICE_FORK_SAFE},
    {"flat", TP_DEVICE_FLAT},
    {"int32_indices", TP_DEVICE_INT32_INDICES},
    {"no_sub_buffers", TP_DEVICE_NO_SUB_BUFFERS},
    {"flushes_subnormals", TP_DEVICE_FLUSHES_SUBNORMALS},
    {"tf32_products", TP_DEVICE_TF32_PRODUCTS},
    {"bfloat16_products", TP_DEVICE_BFLOAT16_PRODUCTS},
};

nb::object PluginFunction(const char* name) {
  return nb::module_::import_("tensorplug._plugin").attr(name);
}

TpError* OpenClass(TpDevice* device) {
  return InPython(nullptr, [&] {
    const auto option = nb::cpp_function([device](size_t i) {
      const char* value = device->options[i];
      return value != nullptr ? Own(PyUnicode_DecodeFSDefault(value))
                              : nb::none();
    });
    const nb::object adapter =
        CallForHook(PluginFunction("open_device"),
                    nb::make_tuple(device->kind, device->ordinal, option));
    auto bridge = std::make_unique<Bridge>(adapter);
    for (const nb::handle dtype : adapter.attr("dtypes")) {
      bridge->dtypes.push_back(ToDtype(dtype, "dtypes"));
    }
    bridge->hooks = HooksForMethods(adapter.attr("methods"));
    device->flags =
        nb::cast<uint32_t>(adapter.attr("flags")) | TP_DEVICE_THREAD_SAFE;
    device->dtypes = bridge->dtypes.data();
    device->num_dtypes = bridge->dtypes.size();
    device->hooks = &bridge->hooks;
    device->state = bridge.release();
  });
}

// What a TpPlugin points at.
struct PluginNames {
  std::string kind;
  std::vector<std::string> options;
  std::vector<const char*> option_list;
};

void AddClassPlugin(const std::string& kind, nb::handle path,
                    const nb::list& options, size_t num_devices) {
  // Opening the CPU later could wait, with the GIL, for a class that opens.
  Cpu();
  static auto& kept = *new std::list<PluginNames>;
  PluginNames& names = kept.emplace_back(PluginNames{kind});
  for (const nb::handle option : options) {
    names.options.push_back(nb::cast<std::string>(option));
  }
  for (const std::string& option : names.options) {
    names.option_list.push_back(option.c_str());
  }
  names.option_list.push_back(nullptr);
  const TpPlugin plugin = {.struct_size = sizeof plugin,
                           .abi_version = TP_ABI_VERSION,
                           .kind = names.kind.c_str(),
                           .options = names.option_list.data(),
                           .open = OpenClass,
                           .num_devices = num_devices};
  const char* file =
      path.is_none() ? nullptr : nb::cast<nb::bytes>(path).c_str();
  Invoke(false, [&] { return api->plugin_add(&plugin, file); });
}

TpError* LoadPythonFile(const char* path) {
  return InPython(nullptr, [&] {
    CallForHook(PluginFunction("load_file"),
                nb::make_tuple(Own(PyUnicode_DecodeFSDefault(path))));
  });
}

}  // namespace

void BindPlugins(nb::module_& module) {
  nb::dict flags;
  for (const auto& [name, flag] : kDeviceFlags) flags[name] = flag;
  module.attr("device_flags") = flags;
  module.def("add_plugin", AddClassPlugin, nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg());
  api->plugin_set_loader(LoadPythonFile);
}

}  // namespace tp::python
