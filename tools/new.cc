// `tensorplug new`.

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <system_error>

#include "tools/commands.h"
#include "tools/template.h"

namespace tensorplug::tools {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxNameLength = 64;
constexpr std::string_view kOwnKinds[] = {"cpu",     "cuda", "mpi", "parallel",
                                          "sharded", "pjrt", "tpu", "verify"};

bool IsLetter(char c) { return c >= 'a' && c <= 'z'; }
bool IsKindCharacter(char c) {
  return IsLetter(c) || (c >= '0' && c <= '9') || c == '_';
}

// "My Device" and "my-device" give my_device. What comes out needs no quoting
// in C, Meson, TOML or a shell, and is a valid name for a Python package.
std::string KindFor(const std::string& name) {
  std::string kind = name;
  for (char& c : kind) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    if (c == ' ' || c == '-') c = '_';
  }
  const auto require = [&](bool condition, std::string_view rule) {
    if (condition) return;
    throw UsageError(fmt::format("`{}` cannot name a device: {}", name, rule));
  };
  require(std::ranges::all_of(kind, IsKindCharacter),
          "use only ASCII letters, digits, spaces, dashes and underscores");
  require(!kind.empty() && IsLetter(kind.front()), "start with a letter");
  require(kind.back() != '_', "end with a letter or a digit");
  require(kind.size() <= kMaxNameLength,
          fmt::format("use at most {} characters", kMaxNameLength));
  require(std::ranges::count(kOwnKinds, kind) == 0,
          "that kind comes with tensorplug");
  return kind;
}

std::string WithKind(std::string_view original, std::string_view kind) {
  std::string text(original);
  for (size_t at = text.find(kTemplateKind); at != std::string::npos;
       at = text.find(kTemplateKind, at + kind.size())) {
    text.replace(at, kTemplateKind.size(), kind);
  }
  return text;
}

void WriteProject(const fs::path& folder, std::string_view kind) {
  std::error_code error;
  if (!fs::create_directory(folder, error)) {
    if (!error || error == std::errc::file_exists) {
      throw std::runtime_error(fmt::format(
          "./{} exists already; choose another name, or move it away",
          folder.string()));
    }
    throw std::system_error(error, "cannot create ./" + folder.string());
  }
  for (const TemplateFile& file : kTemplateFiles) {
    const fs::path path = folder / WithKind(file.name, kind);
    std::ofstream out(path);
    out << WithKind(file.text, kind);
    out.close();
    if (out.fail()) {
      const std::error_code cause(errno, std::generic_category());
      fs::remove_all(folder, error);
      throw std::system_error(cause, "cannot write ./" + path.string());
    }
  }
}

}  // namespace

int New(Arguments arguments) {
  if (arguments.size() != 1) {
    throw UsageError("give one name, in quotes if it has spaces");
  }
  const std::string& name = arguments.front();
  const std::string kind = KindFor(name);
  WriteProject(name, kind);
  const char* quote = name.find(' ') != std::string::npos ? "'" : "";
  fmt::print(
      "Wrote a device of the kind {0} to ./{1}/{0}.c. Next:\n\n"
      "  cd {2}{1}{2}\n"
      "  meson setup build && ninja -C build\n"
      "  tensorplug check build/tensorplug_{0}.so\n",
      kind, name, quote);
  return 0;
}

}  // namespace tensorplug::tools
