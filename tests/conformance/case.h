// How a case is declared, and how it ends other than by passing.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_CASE_H_
#define TENSORPLUG_TESTS_CONFORMANCE_CASE_H_

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tests/conformance/rules.h"

namespace tp::conformance {

class TestedDevice;

// Thrown when the plugin breaks a rule.
class Violation : public std::runtime_error {
 public:
  Violation(const Rule& rule, const std::string& expected,
            const std::string& found)
      : std::runtime_error("expected: " + expected + "\nfound:    " + found),
        rule_(&rule) {}
  const Rule& rule() const { return *rule_; }
  // The same finding, blamed on another rule.
  Violation WithRule(const Rule& rule) const {
    Violation other = *this;
    other.rule_ = &rule;
    return other;
  }

 private:
  const Rule* rule_;
};

// Thrown when the device lacks what a case is about.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws Unsupported if `hook` is null.
template <typename Hook>
void RequireHook(Hook* hook, const std::string& name) {
  if (hook == nullptr) throw Unsupported("there is no " + name + " hook");
}

struct Case {
  std::string_view name;  // "group.case".
  const Rule& rule;       // Blamed for an error that the case does not expect.
  void (*run)(TestedDevice& tested);
  // Whether the case needs a new process, in which the plugin is not loaded.
  bool fresh = false;
};

// Each is defined in a file of its own. suite.cc gives their order.
std::span<const Case> CollectiveHookCases();
std::span<const Case> CompositeCases();
std::span<const Case> CopyCases();
std::span<const Case> DeclarationCases();
std::span<const Case> DlpackCases();
std::span<const Case> GradientCases();
std::span<const Case> HugeCases();
std::span<const Case> LoadingCases();
std::span<const Case> OrderingCases();
std::span<const Case> OwnershipCases();
std::span<const Case> ProcessCases();
std::span<const Case> ProgramCases();
std::span<const Case> RangeCases();
std::span<const Case> ShardingCases();
std::span<const Case> TimingCases();

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_CASE_H_
