// The `tensorplug` command.

#include <fmt/format.h>

#include <cstdio>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "tools/commands.h"

namespace tensorplug::tools {
namespace {

struct Command {
  std::string_view name;
  std::string_view arguments;
  std::string_view purpose;
  int (*run)(Arguments);
  bool has_own_help = false;
};

constexpr Command kCommands[] = {
    {"devices", "", "List the devices, and why any plugin did not load",
     Devices},
    {"new", "NAME", "Write a working plugin project to ./NAME", New},
    {"check", "[OPTIONS] PLUGIN.so|SPEC", "Run the conformance kit on a device",
     Check, true},
    {"bench", "PLUGIN.so|SPEC [OP...] [--dtype NAME,...] [--shapes CALLS]",
     "Time a device's copies and ops, or the given ops, beside the CPU's",
     Bench},
    {"profile", "[--output FILE] -- COMMAND...",
     "Run a program, and show its ops' times and the kernels to write next",
     Profile},
    {"config", "--cflags | --libs | --plugin-dir",
     "Print the flags to build with, or the folder of the plugins", Config},
};

constexpr int kUsageStatus = 2;

std::string Synopsis(const Command& command) {
  return fmt::format("{}{}{}", command.name,
                     command.arguments.empty() ? "" : " ", command.arguments);
}

void PrintUsage(std::FILE* out) {
  fmt::print(out, "Usage: tensorplug COMMAND\n");
  for (const Command& command : kCommands) {
    fmt::print(out, "\n  {}\n      {}\n", Synopsis(command), command.purpose);
  }
}

bool AsksForHelp(Arguments arguments) {
  return !arguments.empty() &&
         (arguments.front() == "--help" || arguments.front() == "-h");
}

int Run(const Command& command, Arguments arguments) {
  const std::string usage =
      fmt::format("Usage: tensorplug {}\n", Synopsis(command));
  if (!command.has_own_help && AsksForHelp(arguments)) {
    fmt::print("{}{}.\n", usage, command.purpose);
    return 0;
  }
  try {
    return command.run(arguments);
  } catch (const UsageError& error) {
    fmt::print(stderr, "tensorplug {}: {}\n{}", command.name, error.what(),
               usage);
    return kUsageStatus;
  }
}

int Main(Arguments arguments) {
  if (AsksForHelp(arguments)) {
    PrintUsage(stdout);
    return 0;
  }
  if (!arguments.empty()) {
    if (arguments.front() == "--version") {
      fmt::print("tensorplug {}\n", TENSORPLUG_VERSION);
      return 0;
    }
    for (const Command& command : kCommands) {
      if (command.name == arguments.front()) {
        return Run(command, arguments.subspan(1));
      }
    }
    fmt::print(stderr, "tensorplug: no command is named `{}`\n",
               arguments.front());
  }
  PrintUsage(stderr);
  return kUsageStatus;
}

}  // namespace
}  // namespace tensorplug::tools

int main(int argc, char** argv) {
  try {
    return tensorplug::tools::Main(
        std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tensorplug: %s\n", error.what());
    return 1;
  }
}
