// The C functions for plugins and devices.

#include <algorithm>
#include <cstring>
#include <string>

#include "core/abi/guard.h"
#include "core/base/context.h"
#include "core/device/plugin.h"
#include "core/device/registry.h"
#include "core/execute/indirect.h"
#include "core/profile/measure.h"

namespace tensorplug {
namespace {

Status PluginLoad(const char* path, const char** kind) {
  TP_REQUIRE(path);
  TP_ASSIGN_OR_RETURN(const Plugin* plugin, LoadPlugin(path));
  if (kind != nullptr) *kind = plugin->kind;
  return OkStatus();
}

Status PluginAdd(const TpPlugin* plugin, const char* path) {
  TP_REQUIRE(plugin);
  return AddPlugin(*plugin, path);
}

Status PluginAddDir(const char* path) {
  TP_REQUIRE(path);
  return AddPluginDir(path);
}

Status PluginList(void (*visit)(void*, const TpPluginInfo*), void* state) {
  TP_REQUIRE(visit);
  for (const PluginReport& report : SurveyPlugins()) {
    std::string error(report.num_devices.status().message());
    if (const auto path = report.path + ": "; error.starts_with(path)) {
      error.erase(0, path.size());
    }
    const TpPluginInfo info = {
        .struct_size = sizeof info,
        .kind = report.kind.c_str(),
        .path = report.path.c_str(),
        .error = report.num_devices.ok() ? nullptr : error.c_str(),
        .num_devices = report.num_devices.value_or(0),
        .min_components = report.min_components};
    visit(state, &info);
  }
  return OkStatus();
}

Status DeviceOpen(const char* spec, TpDevice** device) {
  TP_REQUIRE(device);
  if (spec == nullptr) {
    TP_ASSIGN_OR_RETURN(Device * standard, DefaultDevice());
    return HandOver(Ref<Device>(standard), device);
  }
  TP_ASSIGN_OR_RETURN(Ref<Device> opened, OpenDevice(spec));
  return HandOver(std::move(opened), device);
}

Status Wait(const TpContext* given, TpDevice* device, const TpTensor* tensor) {
  TensorRef value;
  if (tensor != nullptr) {
    if (tensor->device == nullptr) return OkStatus();
    TP_RETURN_IF_ERROR(Prefixed("wait", CheckNotTraced(*tensor)));
    device = tensor->device;
    value = ValueBehind(*Tensor::From(tensor));
  }
  TP_ASSIGN_OR_RETURN(Device * home, OrDefault(device));
  const auto wait = [&](const Context& context) {
    return UnlessDeclined(home->Call(&TpHooks::wait, &context, value.get()));
  };
  const auto describe = [&] { return Activity{RanAs::kWait, "wait", home}; };
  return About("wait", home, Measure(Context(given), describe, wait));
}

Status DeviceMemory(TpDevice* device, TpMemory* memory) {
  TP_REQUIRE(memory);
  TP_ASSIGN_OR_RETURN(Device * home, OrDefault(device));
  TpMemory figures = {sizeof figures, -1, -1, -1};
  const Status status = home->Call(&TpHooks::memory, &figures);
  TP_RETURN_IF_ERROR(About("device_memory", home, UnlessDeclined(status)));
  figures.struct_size = memory->struct_size;
  std::memcpy(memory, &figures, std::min(memory->struct_size, sizeof figures));
  return OkStatus();
}

}  // namespace

void AddDeviceFunctions(TpRuntime& table) {
  table.plugin_load = Guarded<PluginLoad>;
  table.plugin_add = Guarded<PluginAdd>;
  table.plugin_set_loader = SetPythonLoader;
  table.plugin_add_dir = Guarded<PluginAddDir>;
  table.plugin_list = Guarded<PluginList>;
  table.device_open = Guarded<DeviceOpen>;
  table.device_retain = [](TpDevice* device) {
    if (device != nullptr) Device::From(device)->Retain();
  };
  table.device_release = [](TpDevice* device) {
    if (device != nullptr) Device::From(device)->Release();
  };
  table.wait = Guarded<Wait>;
  table.device_memory = Guarded<DeviceMemory>;
}

}  // namespace tensorplug
