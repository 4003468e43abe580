#ifndef TENSORPLUG_TESTS_CONFORMANCE_SUITE_H_
#define TENSORPLUG_TESTS_CONFORMANCE_SUITE_H_

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "tests/conformance/tested_device.h"
#include "tests/conformance/worker.h"

namespace tp::conformance {

// The first case. It opens the device, whose dtypes and ops decide which other
// cases there are.
inline constexpr std::string_view kOpenCase = "loading.open";

// All the cases for one target. It lives in the main process, and runs each
// case by sending the case's name to a Worker.
//
// A device that spans processes, such as mpi, can join its job only once. So
// the child that opened it is never replaced: after a failure has ended that
// child, the remaining cases are reported as not supported.
class Suite {
 public:
  // Runs kOpenCase. If that fails, it is the only case. Throws if the target
  // names a file that its device does not use.
  Suite(Target target, std::chrono::duration<double> timeout);
  ~Suite();

  bool opened() const { return opening_.verdict == Verdict::kPassed; }
  // The canonical spec, once it opened.
  const std::string& device_name() const { return device_name_; }
  // For the verdict: what the device declared, and which ordinals are checked.
  const std::string& scope() const { return scope_; }
  const std::vector<std::string>& case_names() const { return case_names_; }

  Outcome Run(const std::string& name);

 private:
  // In the child.
  std::string Serve(const std::string& name);
  std::string OpenAndDescribe();

  Target target_;
  TestedDevice tested_;
  Worker worker_;
  // Runs the cases that need a new process while `worker_` is in a job.
  Worker spare_;
  bool spans_processes_ = false;
  bool left_job_ = false;
  Outcome opening_;
  std::string device_name_;
  std::string scope_;
  std::vector<std::string> case_names_;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_SUITE_H_
