#include "plugins/tpu/client/client.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <fstream>
#include <map>
#include <utility>

namespace tp::tpu {
namespace {

// Each client has threads and memory of its own, and is never destroyed.
constexpr size_t kMostClients = 64;

pjrt::Client* Create(const Library& library, const ClientOptions& options) {
  std::deque<std::vector<int64_t>> lists;
  const std::vector<pjrt::NamedValue> values = NamedValues(options, lists);
  return library.Call(pjrt::Client_Create{values.data(), values.size()}).client;
}

std::string PlatformOf(const Library& library, pjrt::Client* client) {
  const auto name = library.Call(pjrt::Client_PlatformName{client});
  return Normalized({name.platform_name, name.platform_name_size});
}

std::string HostFeatures() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("flags") || line.starts_with("Features")) return line;
  }
  return "";
}

}  // namespace

Client& Client::Of(const Library& library, ClientOptions options) {
  using Key = std::pair<const Library*, ClientOptions>;
  static auto& clients = *new std::map<Key, Client*>;
  // By default, XLA's GPU library reserves most of the GPU's memory, and leaves
  // little for other libraries.
  if (library.Extension(pjrt::Extension_Type_Gpu_Custom_Call) != nullptr) {
    options.emplace("preallocate", "false");
  }
  const Key key = {&library, options};
  if (const auto found = clients.find(key); found != clients.end())
    return *found->second;
  if (clients.size() == kMostClients) {
    throw Error(
        TP_RESOURCE_EXHAUSTED,
        fmt::format("each library and set of options takes a client for the "
                    "life of the process, and the limit of {} is reached",
                    kMostClients));
  }
  return *clients.emplace(key, new Client(library, options)).first->second;
}

Client::Client(const Library& library, const ClientOptions& options)
    : library(library),
      handle(Create(library, options)),
      platform(PlatformOf(library, handle)),
      chips(FindChips()),
      compiler(library, handle, platform, Fingerprint(options)) {}

Chip& Client::ChipAt(int32_t ordinal) {
  CheckOrdinal(ordinal, chips.size(), library.path());
  return chips[ordinal];
}

std::deque<Chip> Client::FindChips() {
  const auto list = library.Call(pjrt::Client_AddressableDevices{handle});
  std::deque<Chip> found;
  for (size_t i = 0; i < list.num_addressable_devices; ++i) {
    found.emplace_back(*this, list.addressable_devices[i]);
  }
  return found;
}

// Everything that an executable depends on, apart from its program. The
// library's version alone will not do: that of the CPU library is just "cpu".
std::string Client::Fingerprint(const ClientOptions& options) const {
  const auto version = library.Call(pjrt::Client_PlatformVersion{handle});
  struct stat file = {};
  stat(library.path().c_str(), &file);
  std::string text = fmt::format(
      "{}\n{}\n{} {} {}\n{}\n", platform,
      std::string_view(version.platform_version, version.platform_version_size),
      library.path(), file.st_size, file.st_mtime,
      platform == "cpu" ? HostFeatures() : "");
  for (const Chip& chip : chips) text += chip.kind + "\n";
  for (const auto& [name, value] : options) {
    text += fmt::format("{}={}\n", name, value);
  }
  for (const char* name : {"XLA_FLAGS", "LIBTPU_INIT_ARGS"}) {
    text += fmt::format("{}={}\n", name, Setting(name));
  }
  return text;
}

}  // namespace tp::tpu
