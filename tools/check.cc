// `tensorplug check`, which hands over to the conformance kit's own program.

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>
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

// Whether the argument is a Python file, or a spec with a kind that
// TENSORPLUG_PATH has such a file for.
bool NamesPythonPlugin(std::string argument) {
  if (argument.ends_with(".py")) return true;
  for (char& c : argument) {
    const auto byte = static_cast<unsigned char>(c);
    c = std::isalnum(byte) != 0 || c == '_' ? std::tolower(byte) : ' ';
  }
  const char* search_path = std::getenv("TENSORPLUG_PATH");
  std::istringstream folders(search_path != nullptr ? search_path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::istringstream words(folder.empty() ? "" : argument);
    for (std::string kind; words >> kind;) {
      std::error_code error;
      if (exists(fs::path(folder) / ("tensorplug_" + kind + ".py"), error)) {
        return true;
      }
    }
  }
  return false;
}

// The kit's own program, or an interpreter that has the kit as a library.
std::vector<std::string> KitCommand(Arguments arguments) {
  if (std::ranges::none_of(arguments, NamesPythonPlugin)) return {KitPath()};
  const char* python = std::getenv("TENSORPLUG_PYTHON");
  return {python != nullptr && *python != '\0' ? python : "python3", "-m",
          "tensorplug._check"};
}

}  // namespace

int Check(Arguments arguments) {
  const std::vector<std::string> kit = KitCommand(arguments);
  std::vector<const char*> words;
  words.reserve(kit.size() + arguments.size() + 1);
  for (const std::string& word : kit) words.push_back(word.c_str());
  for (const std::string& word : arguments) words.push_back(word.c_str());
  words.push_back(nullptr);
  execvp(words[0], const_cast<char* const*>(words.data()));
  const std::error_code cause(errno, std::generic_category());
  throw std::system_error(cause, "cannot run " + kit[0]);
}

}  // namespace tensorplug::tools
