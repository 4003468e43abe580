// All the cases for one target, each run in a child process.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_SUITE_H_
#define TENSORPLUG_TESTS_CONFORMANCE_SUITE_H_

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "tests/conformance/subject.h"
#include "tests/conformance/worker.h"

namespace tp::conformance {

// The case that finds out what the others are.
inline constexpr std::string_view kOpenCase = "loading.open";

class Suite {
 public:
  // Runs kOpenCase. If that fails, it is the only case. Throws if the target
  // names a file that its device does not use.
  Suite(Target target, std::chrono::duration<double> patience);
  ~Suite();

  bool opened() const { return opening_.verdict == Verdict::kPassed; }
  // The canonical spec, once it opened.
  const std::string& device_name() const { return device_name_; }
  const std::vector<std::string>& case_names() const { return case_names_; }

  Outcome Run(const std::string& name);

 private:
  // In the child.
  std::string Serve(const std::string& name);
  std::string Survey();

  Target target_;
  Subject subject_;
  Worker worker_;
  // For the cases that need a fresh process, if `worker_` must be kept.
  Worker spare_;
  // The device spans processes, whose job only `worker_` can join, and once.
  bool spans_ = false;
  bool left_job_ = false;
  Outcome opening_;
  std::string device_name_;
  std::vector<std::string> case_names_;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_SUITE_H_
