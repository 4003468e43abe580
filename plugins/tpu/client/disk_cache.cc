// A file is a line with the format's version, a line with a checksum and the
// key's size, the key and the value. Since it holds the whole key, its name
// need only be a short hash. The name has the version too, so that releases can
// share a folder: each ignores the others' entries, except to trim them.

#include "plugins/tpu/client/disk_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <tuple>
#include <vector>

#include "plugins/tpu/client/options.h"

namespace tp::tpu {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr uintmax_t kLimit = uintmax_t{1} << 30;
// Starts the name of every file that is ours to delete, finished or not.
constexpr std::string_view kPrefix = "executable-";

struct Closer {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Closer>;

size_t Hash(std::string_view bytes) {
  return std::hash<std::string_view>()(bytes);
}

std::string Heading(std::string_view key, std::string_view value) {
  return fmt::format("tensorplug pjrt cache {}\n{:016x} {:016x}\n{}", kVersion,
                     Hash(value), key.size(), key);
}

bool IsPrivate(const struct stat& file) {
  return file.st_uid == geteuid() && (file.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

fs::path ChosenFolder() {
  if (fs::path own = Setting("TENSORPLUG_PJRT_CACHE"); !own.empty()) {
    return Normalized(own.native()) == "off" ? "" : own;
  }
  fs::path root = Setting("XDG_CACHE_HOME");
  if (!root.is_absolute()) root = fs::path(Setting("HOME")) / ".cache";
  return root.is_absolute() ? root / "tensorplug" / "pjrt" : "";
}

// Empty if there is none that is safe.
fs::path PrivateFolder() {
  std::error_code ignored;
  fs::path folder = fs::absolute(ChosenFolder(), ignored);
  if (!folder.has_filename()) folder = folder.parent_path();
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status;
  const bool safe = stat(folder.c_str(), &status) == 0 &&
                    S_ISDIR(status.st_mode) && IsPrivate(status);
  return safe ? folder : "";
}

}  // namespace

DiskCache::DiskCache() : folder_(PrivateFolder()) {}

fs::path DiskCache::PathOf(std::string_view key) const {
  return folder_ / fmt::format("{}{}-{:016x}", kPrefix, kVersion, Hash(key));
}

std::optional<std::string> DiskCache::Read(std::string_view key) const {
  if (!enabled()) return std::nullopt;
  const File file(std::fopen(PathOf(key).c_str(), "rbe"));
  struct stat status;
  if (file == nullptr || fstat(fileno(file.get()), &status) != 0 ||
      !IsPrivate(status) || static_cast<uintmax_t>(status.st_size) > kLimit) {
    return std::nullopt;
  }
  std::string bytes(status.st_size, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  const size_t start = std::min(Heading(key, "").size(), bytes.size());
  std::string value = bytes.substr(start);
  if (!bytes.starts_with(Heading(key, value))) return std::nullopt;
  futimens(fileno(file.get()), nullptr);  // Trim goes by the last use.
  return value;
}

void DiskCache::Write(std::string_view key, std::string_view value) {
  const std::string bytes = Heading(key, value).append(value);
  if (!enabled() || bytes.size() > kLimit / 2) return;
  const fs::path path = PathOf(key);
  std::string draft = path.native() + "-XXXXXX";
  const int descriptor = mkostemp(draft.data(), O_CLOEXEC);
  if (descriptor < 0) return;
  const File file(fdopen(descriptor, "wb"));
  if (file == nullptr) close(descriptor);
  if (file == nullptr ||
      std::fwrite(bytes.data(), bytes.size(), 1, file.get()) != 1 ||
      std::fflush(file.get()) != 0 ||
      std::rename(draft.c_str(), path.c_str()) != 0) {
    std::remove(draft.c_str());
    return;
  }
  const std::lock_guard lock(mutex_);
  if (size_) *size_ += bytes.size();
  if (!size_ || *size_ > kLimit) size_ = Trim();
}

// Returns the size that is left. It frees more than it must, so that the next
// write need not list the folder again.
uintmax_t DiskCache::Trim() const {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> files;
  uintmax_t total = 0;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(kPrefix)) continue;
    const uintmax_t size = entry->file_size(error);
    if (error) continue;
    files.emplace_back(entry->last_write_time(error), size, entry->path());
    total += size;
  }
  if (total <= kLimit) return total;
  std::ranges::sort(files);
  for (const auto& [used, size, path] : files) {
    if (total <= kLimit / 4 * 3) break;
    fs::remove(path, error);
    total -= size;
  }
  return total;
}

}  // namespace tp::tpu
