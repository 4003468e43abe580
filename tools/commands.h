// The subcommands of `tensorplug`. Each takes the arguments that follow its
// name and returns the exit status, or throws to have its message printed.

#ifndef TENSORPLUG_TOOLS_COMMANDS_H_
#define TENSORPLUG_TOOLS_COMMANDS_H_

#include <span>
#include <stdexcept>
#include <string>

namespace tensorplug::tools {

using Arguments = std::span<const std::string>;

// Arguments that a command does not take; its usage line is printed too.
class UsageError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

int Bench(Arguments arguments);
int Check(Arguments arguments);
int Config(Arguments arguments);
int Devices(Arguments arguments);
int New(Arguments arguments);
int Profile(Arguments arguments);

}  // namespace tensorplug::tools

#endif  // TENSORPLUG_TOOLS_COMMANDS_H_
