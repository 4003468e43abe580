#include "core/device/registry.h"

#include <pthread.h>

#include <cstdlib>
#include <map>
#include <string>

#include "core/base/global_lock.h"
#include "core/base/scanner.h"
#include "core/device/plugin.h"

namespace tensorplug {
namespace {

using DeviceMap = std::map<std::string, Device*, std::less<>>;

// Holds no references. Guarded by Table::kRecords.
DeviceMap* const devices = new DeviceMap;

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  for (const auto& [name, device] : *devices) device->AfterFork();
});

Ref<Device> Interned(const std::string& name) {
  const auto lock = Lock(Table::kRecords);
  const auto found = devices->find(name);
  if (found == devices->end() || !found->second->TryRetain()) return {};
  return Ref<Device>::Adopt(found->second);
}

StatusOr<Ref<Device>> Open(const Spec& spec) {
  const std::string name = CanonicalName(spec);
  if (Ref<Device> device = Interned(name)) return device;
  TP_ASSIGN_OR_RETURN(const Plugin* plugin, FindPlugin(spec.kind));
  std::vector<Ref<Device>> components;
  for (const Spec& component : spec.components) {
    TP_ASSIGN_OR_RETURN(components.emplace_back(), Open(component));
  }

  const auto opening = Lock(Table::kPlugins);
  if (Ref<Device> device = Interned(name)) return device;
  auto device = Device::Start(*plugin, spec, std::move(components));
  if (!device.ok()) return Prefixed("cannot open " + name, device.status());
  const auto lock = Lock(Table::kRecords);
  (*devices)[name] = device->get();
  return device;
}

// Opens a device that is never closed, and keeps it in `cache`. Threads that
// race here get the same device, and only one of their references is kept.
StatusOr<Device*> OpenForGood(std::atomic<Device*>& cache, const char* spec) {
  TP_ASSIGN_OR_RETURN(Ref<Device> device, OpenDevice(spec));
  Device* expected = nullptr;
  if (cache.compare_exchange_strong(expected, device.get())) {
    return device.release();
  }
  return expected;
}

constinit std::atomic<Device*> default_device = nullptr;

}  // namespace

StatusOr<Ref<Device>> OpenDevice(std::string_view spec) {
  TP_ASSIGN_OR_RETURN(const Spec parsed, ParseSpec(spec));
  return Open(parsed);
}

std::vector<Ref<Device>> OpenDevices() {
  std::vector<Ref<Device>> open;
  const auto lock = Lock(Table::kRecords);
  open.reserve(devices->size());
  for (const auto& [name, device] : *devices) {
    if (device->TryRetain()) open.push_back(Ref<Device>::Adopt(device));
  }
  return open;
}

StatusOr<Device*> HostDevice() {
  static std::atomic<Device*> cache = nullptr;
  if (Device* device = cache.load()) return device;
  return OpenForGood(cache, "cpu");
}

Device* DefaultDeviceIfOpen() { return default_device.load(); }

StatusOr<Device*> DefaultDevice() {
  if (Device* device = DefaultDeviceIfOpen()) return device;
  const char* spec = secure_getenv("TENSORPLUG_DEVICE");
  if (spec == nullptr || Scanner(spec).AtEnd()) {
    return OpenForGood(default_device, "cpu");
  }
  StatusOr<Device*> device = OpenForGood(default_device, spec);
  if (!device.ok()) return Prefixed("TENSORPLUG_DEVICE", device.status());
  return device;
}

void ForgetDevice(const Device& device) {
  const auto lock = Lock(Table::kRecords);
  const auto found = devices->find(std::string_view(device.name));
  if (found != devices->end() && found->second == &device) {
    devices->erase(found);
  }
}

}  // namespace tensorplug
