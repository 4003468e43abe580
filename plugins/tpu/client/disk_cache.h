// Serialised executables on disk. An entry is code that will run, so only files
// and a folder that nobody but the user can write to are used. Nothing here
// fails: an entry that cannot be read or written is a miss.

#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace tp::tpu {

class DiskCache {
 public:
  // In the folder that the environment names.
  DiskCache();

  bool enabled() const { return !folder_.empty(); }
  std::optional<std::string> Read(std::string_view key) const;
  void Write(std::string_view key, std::string_view value);

 private:
  std::filesystem::path PathOf(std::string_view key) const;
  uintmax_t Trim() const;

  const std::filesystem::path folder_;
  std::mutex mutex_;
  // The bytes in the folder when it was last listed, plus those that this
  // process has written since.
  std::optional<uintmax_t> size_;
};

}  // namespace tp::tpu
