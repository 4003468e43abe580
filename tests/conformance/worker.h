#ifndef TENSORPLUG_TESTS_CONFORMANCE_WORKER_H_
#define TENSORPLUG_TESTS_CONFORMANCE_WORKER_H_

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace tp::conformance {

enum class Verdict : uint8_t { kPassed, kUnsupported, kFailed };

struct Outcome {
  Verdict verdict = Verdict::kPassed;
  // A passed request's answer, why it is unsupported, or a failure's report.
  std::string text;
};

// A child process in which a plugin runs, so that its crash or hang fails one
// case and does not end the kit.
//
// Ask sends a request over a socket to the handler in the child, and waits for
// the answer. The child is forked at the first request and kept until a request
// fails; the next request then forks a new one. A child that dies, or begins no
// step within the timeout, gives a failed Outcome that names the running hook
// (see Progress). The caller must have no other threads, since it forks.
class Worker {
 public:
  // Runs in the child. May throw Violation or Unsupported.
  using Handler = std::function<std::string(const std::string& request)>;

  Worker(Handler handler, std::chrono::duration<double> timeout);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  Outcome Ask(const std::string& request);
  // Ends the child, if there is one, and returns its wait status.
  int Stop();
  // Likewise, but first lets it run its exit handlers.
  void StopGracefully();

 private:
  void Start();
  [[noreturn]] void Serve(int socket);
  bool AwaitReply() const;
  Outcome Exchange(const std::string& request);
  std::string OutputTail() const;

  Handler handler_;
  std::chrono::duration<double> timeout_;
  int output_;  // Collects what the child prints.
  int socket_ = -1;
  pid_t child_ = 0;
};

// Runs `body` in a fork of this process, which then exits with its result, and
// returns the wait status.
int InChild(const std::function<int()>& body);

// "signal 11 (Segmentation fault)" or "exit status 3", say.
std::string DescribeEnd(int wait_status);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_WORKER_H_
