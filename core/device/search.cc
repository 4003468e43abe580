// The search path of plugins.

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <dirent.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <set>

#include "core/base/global_lock.h"
#include "core/device/plugin.h"

namespace tensorplug {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "tensorplug_";
constexpr std::array<std::string_view, 2> kSuffixes = {".so", ".py"};

// Found as the library loads, before the working directory can change.
const std::string* const library_dir = [] {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&AddPluginDir), &library);
  std::error_code error;
  return new std::string(fs::canonical(library.dli_fname, error).parent_path());
}();

// Guarded by Table::kPlugins.
auto* const added_dirs = new std::vector<std::string>;

// An empty entry does not mean the working directory.
std::vector<std::string> EntriesOfVariable() {
  const char* variable = secure_getenv("TENSORPLUG_PATH");
  return absl::StrSplit(variable != nullptr ? variable : "", ':',
                        absl::SkipWhitespace());
}

// The end of a message, for each entry that SearchPath leaves out.
std::string MissingFolders() {
  std::string text;
  for (const std::string& entry : EntriesOfVariable()) {
    std::error_code error;
    if (fs::is_directory(entry, error)) continue;
    text += fmt::format("; {} in TENSORPLUG_PATH is not a folder", entry);
  }
  return text;
}

// The folders that exist, each once.
std::vector<std::string> SearchPath() {
  std::vector<std::string> given = EntriesOfVariable();
  given.push_back(*library_dir);
  given.insert(given.end(), added_dirs->begin(), added_dirs->end());
  std::vector<std::string> dirs;
  for (const std::string& entry : given) {
    std::error_code error;
    const std::string dir = fs::canonical(entry, error);
    if (!error && std::ranges::count(dirs, dir) == 0) dirs.push_back(dir);
  }
  return dirs;
}

struct PluginFile {
  std::string kind;
  std::string path;
};

std::vector<PluginFile> PluginFiles() {
  std::vector<PluginFile> files;
  for (const std::string& dir : SearchPath()) {
    // libstdc++'s directory_iterator ends the process if memory runs out.
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(dir.c_str()),
                                                      closedir);
    if (listing == nullptr) continue;
    while (const dirent* entry = readdir(listing.get())) {
      const fs::path path = fs::path(dir) / entry->d_name;
      const std::string stem = path.stem();
      if (stem.starts_with(kPrefix) &&
          std::ranges::count(kSuffixes, path.extension().native()) != 0) {
        files.push_back({stem.substr(kPrefix.size()), path});
      }
    }
  }
  return files;
}

}  // namespace

Status AddPluginDir(const std::string& path) {
  std::error_code error;
  const fs::path dir = fs::canonical(path, error);
  if (!fs::is_directory(dir, error)) {
    return Fail(TP_NOT_FOUND, "{} is not a folder", path);
  }
  const auto lock = Lock(Table::kPlugins);
  if (std::ranges::count(*added_dirs, dir.native()) == 0) {
    added_dirs->push_back(dir);
  }
  return OkStatus();
}

StatusOr<const Plugin*> FindPlugin(const std::string& kind) {
  const auto lock = Lock(Table::kPlugins);
  if (const Plugin* plugin = LoadedPlugin(kind)) return plugin;
  const auto name = [&](std::string_view suffix) {
    return fmt::format("{}{}{}", kPrefix, kind, suffix);
  };
  Status first_failure;
  for (const fs::path dir : SearchPath()) {
    for (const std::string_view suffix : kSuffixes) {
      const fs::path file = dir / name(suffix);
      std::error_code error;
      if (!fs::exists(fs::symlink_status(file, error))) continue;
      StatusOr<const Plugin*> plugin = LoadPlugin(file, kind);
      if (plugin.ok()) return plugin;
      first_failure.Update(plugin.status());
    }
  }
  TP_RETURN_IF_ERROR(first_failure);
  std::set<std::string> kinds;
  for (const PluginFile& file : PluginFiles()) kinds.insert(file.kind);
  for (const Plugin* plugin : LoadedPlugins()) kinds.insert(plugin->kind);
  return Fail(
      TP_NOT_FOUND,
      "no plugin of kind {}: {} is not in {}; the kinds there are: {}{}", kind,
      name(kSuffixes[0]), absl::StrJoin(SearchPath(), ":"),
      kinds.empty() ? "none" : absl::StrJoin(kinds, ", "), MissingFolders());
}

std::vector<PluginReport> SurveyPlugins() {
  const auto lock = Lock(Table::kPlugins);
  std::vector<PluginReport> reports;
  for (const PluginFile& file : PluginFiles()) {
    if (const auto plugin = LoadPlugin(file.path, file.kind); !plugin.ok()) {
      reports.push_back({file.kind, file.path, plugin.status()});
    }
  }
  for (const Plugin* plugin : LoadedPlugins()) {
    reports.push_back({plugin->kind, plugin->path, plugin->CountDevices(),
                       plugin->min_components});
  }
  std::sort(reports.begin(), reports.end(), [](const auto& a, const auto& b) {
    return std::tie(a.kind, a.path) < std::tie(b.kind, b.path);
  });
  return reports;
}

}  // namespace tensorplug
