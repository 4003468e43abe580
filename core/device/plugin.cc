#include "core/device/plugin.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <list>
#include <map>
#include <utility>

#include "core/base/global_lock.h"
#include "core/base/growable.h"
#include "core/base/scanner.h"

namespace tensorplug {
namespace {

// The outcome of each file's tp_plugin_entry, by its dlopen handle, which is
// the same for every name of one file. Guarded by Table::kPlugins.
auto* const entries = new std::map<void*, StatusOr<Plugin>>;

// The plugin that provides each kind. Guarded likewise.
auto* const providers = new std::map<std::string_view, const Plugin*>;

// The plugins that plugin_add was given, oldest first. Guarded likewise.
auto* const added_plugins = new std::list<Plugin>;

std::atomic<TpError* (*)(const char* path)> python_loader = nullptr;

// dlopen maps the segments of a half-written file and dies of SIGBUS.
bool IsTruncated(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](auto& record, uint64_t offset) {
    file.seekg(static_cast<std::streamoff>(offset));
    return file.read(reinterpret_cast<char*>(&record), sizeof record).good();
  };
  ElfW(Ehdr) header;
  if (!read(header, 0) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_phentsize != sizeof(ElfW(Phdr))) {
    return false;  // dlopen says what is wrong with it.
  }
  const uint64_t size = std::filesystem::file_size(path);
  for (size_t i = 0; i < header.e_phnum; ++i) {
    ElfW(Phdr) segment;
    if (!read(segment, header.e_phoff + i * sizeof segment) ||
        (segment.p_type == PT_LOAD &&
         segment.p_offset + segment.p_filesz > size)) {
      return true;
    }
  }
  return false;
}

Status CheckVersion(uint32_t needed) {
  const auto text = [](uint32_t version) {
    return fmt::format("{}.{}", version >> 16, version & 0xffff);
  };
  if (tp_runtime(needed) != nullptr) return OkStatus();
  return Fail(TP_FAILED_PRECONDITION,
              "built for ABI {}, and this runtime speaks {}; {}", text(needed),
              text(TP_ABI_VERSION),
              needed > TP_ABI_VERSION
                  ? "upgrade tensorplug or rebuild the plugin"
                  : "set abi_version to TP_ABI_VERSION and rebuild the plugin");
}

StatusOr<Plugin> ReadTable(const TpPlugin& table, std::string path) {
  if (table.struct_size == 0) return Invalid("TpPlugin.struct_size is 0");
  Plugin plugin = {KnownFields(&table), std::move(path)};
  TP_RETURN_IF_ERROR(CheckVersion(plugin.abi_version));
  if (plugin.kind == nullptr || !IsName(plugin.kind)) {
    return Invalid(
        "its kind must be lower-case letters, digits and underscores, starting "
        "with a letter");
  }
  if (plugin.hooks != nullptr || plugin.open == nullptr) {
    TP_RETURN_IF_ERROR(CheckRequiredHooks(KnownFields(plugin.hooks)));
  }
  return plugin;
}

// The entry is called only once, so nothing may run out of memory after it.
StatusOr<Plugin> Enter(void* library, std::string path) {
  const auto entry = reinterpret_cast<decltype(&tp_plugin_entry)>(
      dlsym(library, "tp_plugin_entry"));
  if (entry == nullptr) {
    return Invalid("not a plugin: it does not export tp_plugin_entry");
  }
  const TpPlugin* table = nullptr;
  const Status entered = ToStatus(entry(tp_runtime(TP_ABI_VERSION), &table));
  if (IsDeclined(entered)) return Invalid("tp_plugin_entry declined");
  TP_RETURN_IF_ERROR(entered);
  if (table == nullptr) return Invalid("tp_plugin_entry gave no table");
  return ReadTable(*table, std::move(path));
}

// Makes `plugin` the provider of its kind, unless another plugin already is.
StatusOr<const Plugin*> Claim(const Plugin& plugin,
                              std::optional<std::string_view> kind) {
  if (kind && *kind != plugin.kind) {
    return Invalid("its kind is {0}, so it must be named tensorplug_{0}.{1}",
                   plugin.kind, plugin.path.ends_with(".py") ? "py" : "so");
  }
  const Plugin* provider =
      providers->try_emplace(plugin.kind, &plugin).first->second;
  if (provider == &plugin) return provider;
  return Fail(TP_ALREADY_EXISTS, "kind {} is already provided by {}",
              plugin.kind,
              provider->path.empty() ? "the program" : provider->path);
}

// A Python file may add several plugins. This returns the one of `kind`, or
// else the file's first.
StatusOr<const Plugin*> LoadPython(const std::string& path,
                                   std::optional<std::string_view> kind) {
  const auto lock = Lock(Table::kPlugins);
  const auto first_added = [&] {
    return std::ranges::find(*added_plugins, path, &Plugin::path);
  };
  if (first_added() == added_plugins->end()) {
    const auto load = python_loader.load();
    if (load == nullptr) {
      return Fail(TP_FAILED_PRECONDITION,
                  "it is written in Python, so only Python programs and "
                  "`tensorplug check` can load it");
    }
    TP_RETURN_IF_ERROR(UnlessDeclined(ToStatus(load(path.c_str()))));
  }
  if (first_added() == added_plugins->end()) {
    return Invalid("not a plugin: no class in it has @tensorplug.plugin");
  }
  const Plugin* wanted = kind ? LoadedPlugin(*kind) : nullptr;
  if (wanted != nullptr && wanted->path == path) return wanted;
  return Claim(*first_added(), kind);
}

StatusOr<const Plugin*> Load(const std::string& given,
                             std::optional<std::string_view> kind) {
  // dlopen would search the system's folders for a name without a slash.
  std::error_code error;
  const std::filesystem::path path = std::filesystem::canonical(given, error);
  if (error) return Fail(TP_NOT_FOUND, "{}", error.message());
  if (!is_regular_file(path)) return Invalid("not a file");
  if (path.extension() == ".py") return LoadPython(path, kind);
  if (IsTruncated(path)) return Invalid("the file is cut short");

  const auto lock = Lock(Table::kPlugins);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    std::string_view reason = dlerror();
    const std::string prefix = path.string() + ": ";
    if (reason.starts_with(prefix)) reason.remove_prefix(prefix.size());
    return Invalid("{}", reason);
  }
  std::string name = path;
  const auto [entry, first] = entries->try_emplace(
      library, Fail(TP_FAILED_PRECONDITION, "its entry did not return"));
  if (first) entry->second = Enter(library, std::move(name));
  TP_RETURN_IF_ERROR(entry->second.status());
  return Claim(*entry->second, kind);
}

}  // namespace

StatusOr<int32_t> Plugin::CountDevices() const {
  const auto known =
      static_cast<int32_t>(std::clamp<size_t>(num_devices, 1, INT32_MAX));
  if (count_devices == nullptr) return known;
  const auto lock = Lock(Table::kPlugins);
  int32_t count = 0;
  const Status status = ToStatus(count_devices(&count));
  if (IsDeclined(status)) return known;
  TP_RETURN_IF_ERROR(status);
  return std::max(count, 0);
}

StatusOr<const Plugin*> LoadPlugin(const std::string& path,
                                   std::optional<std::string_view> kind) {
  StatusOr<const Plugin*> plugin = Load(path, kind);
  if (!plugin.ok()) return Prefixed(path, plugin.status());
  return plugin;
}

Status AddPlugin(const TpPlugin& table, const char* path) {
  std::error_code error;
  std::string file =
      path != nullptr ? std::filesystem::canonical(path, error) : "";
  TP_ASSIGN_OR_RETURN(Plugin plugin, ReadTable(table, std::move(file)));
  std::list<Plugin> added = {std::move(plugin)};
  const auto lock = Lock(Table::kPlugins);
  TP_RETURN_IF_ERROR(Claim(added.front(), std::nullopt).status());
  added_plugins->splice(added_plugins->end(), added);
  return OkStatus();
}

void SetPythonLoader(TpError* (*load)(const char* path)) {
  python_loader = load;
}

const Plugin* LoadedPlugin(std::string_view kind) {
  const auto lock = Lock(Table::kPlugins);
  const auto found = providers->find(kind);
  return found != providers->end() ? found->second : nullptr;
}

std::vector<const Plugin*> LoadedPlugins() {
  const auto lock = Lock(Table::kPlugins);
  std::vector<const Plugin*> plugins;
  plugins.reserve(providers->size());
  for (const auto& [kind, plugin] : *providers) plugins.push_back(plugin);
  return plugins;
}

Status CheckRequiredHooks(const TpHooks& hooks) {
  const char* missing = hooks.copy_to_device == nullptr     ? "copy_to_device"
                        : hooks.copy_from_device == nullptr ? "copy_from_device"
                        : hooks.deallocate == nullptr       ? "deallocate"
                                                            : nullptr;
  if (missing == nullptr) return OkStatus();
  return Invalid("the required hook {} is missing, or lies past struct_size",
                 missing);
}

}  // namespace tensorplug
