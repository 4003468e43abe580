// `tensorplug check`, which hands over to the conformance kit's own program.

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <vector>

#include "tools/commands.h"

namespace tensorplug::tools {
namespace {

namespace fs = std::filesystem;

fs::path KitPath() {
  const fs::path here = fs::canonical("/proc/self/exe").parent_path();
  // In an installation, then in a build folder.
  for (const char* relative : {".", "../tests/conformance"}) {
    fs::path kit = (here / relative / "tensorplug-check").lexically_normal();
    if (exists(kit)) return kit;
  }
  throw std::runtime_error("the conformance kit, tensorplug-check, is not in " +
                           here.string());
}

}  // namespace

int Check(Arguments arguments) {
  const fs::path kit = KitPath();
  std::vector<const char*> words = {kit.c_str()};
  for (const std::string& word : arguments) words.push_back(word.c_str());
  words.push_back(nullptr);
  execv(kit.c_str(), const_cast<char* const*>(words.data()));
  const std::error_code cause(errno, std::generic_category());
  throw std::system_error(cause, "cannot run " + kit.string());
}

}  // namespace tensorplug::tools
