// What the kit prints: progress, failures as they happen, and a summary.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_REPORT_H_
#define TENSORPLUG_TESTS_CONFORMANCE_REPORT_H_

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "tests/conformance/worker.h"

namespace tp::conformance {

class Report {
 public:
  void Begin(const std::string& device, int num_cases);
  void Starting(const std::string& name) const;
  void Finished(const std::string& name, const Outcome& outcome);
  // A `partial` run left cases out, so it certifies nothing. `scope` follows
  // a verdict in the device's favour.
  void End(bool partial, const std::string& scope);

  int failed() const { return static_cast<int>(failures_.size()); }
  // A run that checked nothing does not count.
  bool conforms() const { return failures_.empty() && total_.passed > 0; }

 private:
  struct Tally {
    int passed = 0;
    int unsupported = 0;
    int failed = 0;
  };

  void EndGroup();
  void PrintOpTable() const;
  std::string Conclusion(bool partial) const;

  std::string device_;
  int num_cases_ = 0;
  bool loaded_ = true;
  const std::chrono::steady_clock::time_point start_ =
      std::chrono::steady_clock::now();
  std::string group_;
  Tally in_group_;
  Tally total_;
  std::vector<std::string> failures_;
  // For each op and each way in which it ran, the dtypes.
  std::map<std::string, std::map<std::string, std::string>> routes_;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_REPORT_H_
