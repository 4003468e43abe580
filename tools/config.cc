// `tensorplug config`.

#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>
#include <stdexcept>
#include <string>

#include "tensorplug/runtime.h"
#include "tools/commands.h"

namespace tensorplug::tools {
namespace {

namespace fs = std::filesystem;

// Everything is found from the library, so that an installation can be moved.
fs::path LibraryDir() {
  Dl_info library{};
  dladdr(tp_runtime(TP_ABI_VERSION), &library);
  return fs::canonical(library.dli_fname).parent_path();
}

fs::path IncludeDir() {
  // In a build folder, then in an installation.
  for (const char* relative : {"api", TENSORPLUG_LIB_TO_INCLUDE}) {
    const fs::path dir = (LibraryDir() / relative).lexically_normal();
    if (exists(dir / "tensorplug" / "plugin.h")) return dir;
  }
  throw std::runtime_error("the headers are not installed with " +
                           LibraryDir().string());
}

std::string Answer(const std::string& option) {
  std::string lib = LibraryDir();
  if (option == "--cflags") return "-I" + IncludeDir().string();
  if (option == "--libs") {
    return fmt::format("-L{0} -Wl,-rpath,{0} -ltensorplug", lib);
  }
  if (option == "--plugin-dir") return lib;
  throw UsageError("unknown option `" + option + "`");
}

}  // namespace

int Config(Arguments arguments) {
  if (arguments.empty()) throw UsageError("name what to print");
  std::string line;
  for (const std::string& option : arguments) {
    if (!line.empty()) line += ' ';
    line += Answer(option);
  }
  fmt::print("{}\n", line);
  return 0;
}

}  // namespace tensorplug::tools
