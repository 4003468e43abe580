#include "tests/conformance/worker.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "tests/conformance/case.h"
#include "tests/conformance/progress.h"

// Cases ask for more memory than there is, and fork beside threads. A sanitizer
// would take either for a fault.
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1";
}
extern "C" const char* __tsan_default_options() {
  return "allocator_may_return_null=1:die_after_fork=0:halt_on_error=1";
}

namespace tp::conformance {
namespace {

template <typename T>
T OrThrow(T result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

int Reap(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

// A message ends in a null byte. If the peer is gone, Receive finds that out.
void Send(int socket, const std::string& message) {
  std::string_view rest(message.c_str(), std::strlen(message.c_str()) + 1);
  while (!rest.empty()) {
    const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

std::optional<std::string> Receive(int socket) {
  std::string message;
  while (!message.ends_with('\0')) {
    std::array<char, 4096> piece{};
    const ssize_t size = read(socket, piece.data(), piece.size());
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0) return std::nullopt;
    message.append(piece.data(), size);
  }
  message.pop_back();
  return message;
}

Outcome Failure(const Violation& violation) {
  std::string text = fmt::format("rule {}: {}\n", violation.rule().number,
                                 violation.rule().text);
  if (const char* input = Progress::Get().input.data(); *input != '\0') {
    text += fmt::format("input:    {}\n", input);
  }
  return {Verdict::kFailed, text + violation.what()};
}

std::string HookSuffix() {
  const char* hook = Progress::Get().hook;
  return hook != nullptr ? fmt::format(" in {}", hook) : "";
}

}  // namespace

Worker::Worker(Handler handler, std::chrono::duration<double> timeout)
    : handler_(std::move(handler)),
      timeout_(timeout),
      output_(OrThrow(memfd_create("output", MFD_CLOEXEC), "memfd_create")) {
  OrThrow(fcntl(output_, F_SETFL, O_APPEND), "fcntl");
}

Worker::~Worker() {
  Stop();
  close(output_);
}

Outcome Worker::Ask(const std::string& request) {
  OrThrow(ftruncate(output_, 0), "ftruncate");
  BeginStep("");
  if (child_ == 0) Start();
  Outcome outcome = Exchange(request);
  if (outcome.verdict == Verdict::kFailed) {
    // Whatever went wrong must not spill into the next case.
    Stop();
    outcome.text += OutputTail();
  }
  return outcome;
}

int Worker::Stop() {
  if (child_ == 0) return 0;
  kill(child_, SIGKILL);
  const int status = Reap(std::exchange(child_, 0));
  close(socket_);
  return status;
}

void Worker::StopGracefully() {
  if (child_ == 0) return;
  shutdown(socket_, SHUT_WR);
  AwaitReply();
  Stop();
}

void Worker::Start() {
  std::array<int, 2> ends{};
  OrThrow(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
          "socketpair");
  Progress::Get().ForgetHook();
  std::fflush(nullptr);
  child_ = OrThrow(fork(), "fork");
  close(ends[child_ == 0 ? 0 : 1]);
  if (child_ == 0) Serve(ends[1]);
  socket_ = ends[0];
}

void Worker::Serve(int socket) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_files{};
  setrlimit(RLIMIT_CORE, &no_core_files);
  dup2(output_, STDOUT_FILENO);
  dup2(output_, STDERR_FILENO);
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  // Page faults for each large array would take a tenth of a run.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
  while (const std::optional<std::string> request = Receive(socket)) {
    Outcome outcome;
    try {
      outcome.text = handler_(*request);
    } catch (const Unsupported& reason) {
      outcome = {Verdict::kUnsupported, reason.what()};
    } catch (const Violation& violation) {
      outcome = Failure(violation);
    } catch (...) {
      std::terminate();  // The frames above belong to the parent's test.
    }
    const int digit = '0' + static_cast<int>(outcome.verdict);
    Send(socket, static_cast<char>(digit) + outcome.text);
  }
  std::exit(0);
}

bool Worker::AwaitReply() const {
  using Clock = std::chrono::steady_clock;
  constexpr int kPollMilliseconds = 50;
  uint64_t steps = Progress::Get().steps;
  for (auto last_step = Clock::now(); Clock::now() - last_step < timeout_;) {
    pollfd reply = {.fd = socket_, .events = POLLIN};
    if (poll(&reply, 1, kPollMilliseconds) > 0) return true;
    if (const uint64_t now = Progress::Get().steps; now != steps) {
      steps = now;
      last_step = Clock::now();
    }
  }
  return false;
}

Outcome Worker::Exchange(const std::string& request) {
  Send(socket_, request);
  if (!AwaitReply()) {
    Stop();
    return Failure({kNoHang, "an answer",
                    fmt::format("a hang of {} s{}; --timeout allows more",
                                timeout_.count(), HookSuffix())});
  }
  if (const std::optional<std::string> reply = Receive(socket_)) {
    return {static_cast<Verdict>(reply->front() - '0'), reply->substr(1)};
  }
  const std::string end = DescribeEnd(Stop());
  return Failure({*Progress::Get().blame, "an answer",
                  fmt::format("the process ended{}: {}", HookSuffix(), end)});
}

std::string Worker::OutputTail() const {
  constexpr off_t kMostBytes = 2000;
  const off_t size = lseek(output_, 0, SEEK_END);
  const off_t start = std::max<off_t>(size - kMostBytes, 0);
  std::string tail(size - start, '\0');
  if (pread(output_, tail.data(), tail.size(), start) <= 0) return "";
  if (start > 0) tail.replace(0, tail.find('\n') + 1, "...\n");
  if (tail.ends_with('\n')) tail.pop_back();
  std::string text = "\nprinted:  ";
  for (const char c : tail) {
    text += c;
    if (c == '\n') text += "          ";
  }
  return text;
}

int InChild(const std::function<int()>& body) {
  const pid_t child = OrThrow(fork(), "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    _exit(body());
  }
  return Reap(child);
}

std::string DescribeEnd(int wait_status) {
  if (WIFEXITED(wait_status)) {
    return fmt::format("exit status {}", WEXITSTATUS(wait_status));
  }
  const int signal = WTERMSIG(wait_status);
  return fmt::format("signal {} ({})", signal, strsignal(signal));
}

}  // namespace tp::conformance
