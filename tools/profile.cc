// `tensorplug profile`. Every process of the command adds to the totals in one
// file, which the runtime finds by TENSORPLUG_PROFILE.

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "tensorplug/runtime.hpp"
#include "tools/commands.h"

namespace tensorplug::tools {
namespace {

// As a shell's.
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;
constexpr int kSignalled = 128;

std::system_error LastError(const std::string& what) {
  return {errno, std::generic_category(), what};
}

class TemporaryFile {
 public:
  TemporaryFile()
      : path_(absolute(std::filesystem::temp_directory_path()) /
              "tensorplug-profile-XXXXXX") {
    const int file = mkstemp(path_.data());
    if (file < 0) throw LastError("cannot create " + path_);
    close(file);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path_.c_str()); }

  const char* path() const { return path_.c_str(); }

 private:
  std::string path_;
};

sigset_t SignalSet(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

// Returns 0, or the error's number.
int Spawn(Arguments command, const sigset_t& mask, pid_t& child) {
  std::vector<const char*> words;
  for (const std::string& word : command) words.push_back(word.c_str());
  words.push_back(nullptr);
  // Python ignores these, and may be what started this tool.
  const sigset_t restored = SignalSet({SIGPIPE, SIGXFSZ});
  posix_spawnattr_t settings;
  posix_spawnattr_init(&settings);
  posix_spawnattr_setsigmask(&settings, &mask);
  posix_spawnattr_setsigdefault(&settings, &restored);
  posix_spawnattr_setflags(&settings,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const int error =
      posix_spawnp(&child, words[0], nullptr, &settings,
                   const_cast<char* const*>(words.data()), environ);
  posix_spawnattr_destroy(&settings);
  return error;
}

// Returns the child's exit status. `signals` are blocked.
int WaitFor(pid_t child, const sigset_t& signals) {
  int status = 0;
  for (pid_t ended = 0; ended != child;) {
    siginfo_t sent = {};
    const int signal = sigwaitinfo(&signals, &sent);
    // A terminal sends Ctrl-C to the child too.
    if (signal > 0 && signal != SIGCHLD &&
        (sent.si_code != SI_KERNEL || signal == SIGHUP)) {
      kill(child, signal);
    }
    ended = waitpid(child, &status, WNOHANG);
    if (ended < 0) throw LastError("cannot wait for the command");
  }
  return WIFSIGNALED(status) ? kSignalled + WTERMSIG(status)
                             : WEXITSTATUS(status);
}

std::string ProfileTable() {
  std::string table;
  tp::Check(tp::api->profile_table(tp::SinkTo(table)));
  return table;
}

}  // namespace

int Profile(Arguments arguments) {
  const std::string* path = nullptr;
  if (!arguments.empty() && arguments[0] == "--output") {
    if (arguments.size() == 1 || arguments[1] == "--") {
      throw UsageError("--output needs a file");
    }
    path = &arguments[1];
    arguments = arguments.subspan(2);
  }
  if (!arguments.empty() && arguments[0] == "--") {
    arguments = arguments.subspan(1);
  } else if (!arguments.empty() && arguments[0].starts_with('-')) {
    throw UsageError("unknown option " + arguments[0]);
  }
  if (arguments.empty()) throw UsageError("give a command to run");
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      path != nullptr ? std::fopen(path->c_str(), "we") : nullptr, std::fclose);
  if (path != nullptr && !file) throw LastError("cannot write " + *path);

  // The table is printed however the command ends.
  const sigset_t signals =
      SignalSet({SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM});
  sigset_t mask;
  std::signal(SIGCHLD, SIG_DFL);
  pthread_sigmask(SIG_BLOCK, &signals, &mask);
  pid_t child = 0;
  int status = 0;
  {
    const TemporaryFile totals;
    setenv("TENSORPLUG_PROFILE", totals.path(), 1);
    ProfileTable();  // Sets the file up, and keeps it mapped.
    if (const int error = Spawn(arguments, mask, child); error != 0) {
      fmt::print(stderr, "tensorplug profile: cannot run {}: {}\n",
                 arguments[0], std::generic_category().message(error));
      return error == ENOENT ? kNotFound : kCannotRun;
    }
    status = WaitFor(child, signals);
  }
  std::FILE* out = file ? file.get() : stdout;
  fmt::print(out, "{}", ProfileTable());
  if (std::fflush(out) != 0) throw LastError("cannot write the table");
  return status;
}

}  // namespace tensorplug::tools
