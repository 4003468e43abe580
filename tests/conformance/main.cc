// `tensorplug check`: the cases as GoogleTest tests.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <string>
#include <utility>

#include "support/call_text.h"
#include "tests/conformance/ops.h"
#include "tests/conformance/options.h"
#include "tests/conformance/report.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/text.h"

namespace tp::conformance {
namespace {

using support::ShellWord;

// What the tests of one run share.
struct Shared {
  const Options& options;
  Suite& suite;
  Report& report;
};

std::string TargetWords(const Target& target) {
  if (target.file.empty()) return ShellWord(target.spec);
  if (target.spec.empty()) return ShellWord(target.file);
  return ShellWord(target.file) + " " + ShellWord(target.spec);
}

// The options that decide what a case is given.
std::string InputOptions(const Target& target) {
  std::string words;
  if (target.seed != 0) words += fmt::format(" --seed {}", target.seed);
  if (target.thorough) words += " --thorough";
  if (!target.shapes.empty()) words += " --shapes " + ShellWord(target.shapes);
  return words;
}

class CaseTest : public testing::Test {
 public:
  CaseTest(const Shared& shared, std::string name)
      : shared_(shared), name_(std::move(name)) {}

  void TestBody() override {
    if (shared_.options.list && shared_.suite.opened()) {
      fmt::print("{}\n", name_);
      return;
    }
    if (shared_.report.failed() >= shared_.options.max_failures) {
      GTEST_SKIP() << "not run, after too many failures";
    }
    shared_.report.Starting(name_);
    const Target& target = shared_.options.target;
    Outcome outcome = shared_.suite.Run(name_);
    if (outcome.verdict == Verdict::kFailed) {
      outcome.text +=
          fmt::format("\nrerun:    tensorplug check {} --only {}{}",
                      TargetWords(target), name_, InputOptions(target));
    } else if (outcome.text.starts_with(kBadShapes)) {
      throw std::runtime_error(outcome.text);
    } else if (outcome.verdict == Verdict::kUnsupported &&
               !target.shapes.empty()) {
      fmt::print("{} is not supported: {}\n", name_, Printable(outcome.text));
    }
    outcome.text = Printable(outcome.text);
    shared_.report.Finished(name_, outcome);
    if (outcome.verdict == Verdict::kUnsupported) GTEST_SKIP() << outcome.text;
    if (outcome.verdict == Verdict::kFailed) {
      ADD_FAILURE_AT(name_.c_str(), -1) << outcome.text;
    }
  }

 private:
  const Shared& shared_;
  std::string name_;
};

// Only GoogleTest knows how many cases the patterns leave.
class Heading : public testing::EmptyTestEventListener {
 public:
  explicit Heading(const Shared& shared) : shared_(shared) {}

  void OnTestProgramStart(const testing::UnitTest& tests) override {
    const Suite& suite = shared_.suite;
    shared_.report.Begin(
        Printable(suite.opened() ? suite.device_name()
                                 : TargetWords(shared_.options.target)),
        tests.test_to_run_count());
  }

 private:
  const Shared& shared_;
};

int CheckTarget(const Options& options) {
  if (!options.junit.empty()) {
    if (!std::ofstream(options.junit)) {
      throw std::runtime_error(fmt::format("cannot write {}: {}", options.junit,
                                           std::strerror(errno)));
    }
    GTEST_FLAG_SET(output, "xml:" + options.junit);
  }
  Report report;
  Suite suite(options.target, std::chrono::duration<double>(options.timeout));
  const Shared shared = {options, suite, report};

  GTEST_FLAG_SET(filter, suite.opened() ? options.only : "*");
  GTEST_FLAG_SET(catch_exceptions, false);
  GTEST_FLAG_SET(stack_trace_depth, 0);
  testing::InitGoogleTest();
  for (const std::string& name : suite.case_names()) {
    const size_t dot = name.find('.');
    testing::RegisterTest(
        name.substr(0, dot).c_str(), name.substr(dot + 1).c_str(), nullptr,
        nullptr, "", 0, [&shared, name] { return new CaseTest(shared, name); });
  }
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  auto& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  const bool listing = options.list && suite.opened();
  if (!listing) listeners.Append(new Heading(shared));
  const bool passed = RUN_ALL_TESTS() == 0;
  if (tests.test_to_run_count() == 0) {
    throw std::runtime_error(fmt::format(
        "no case matches '{}'; --list names them all", options.only));
  }
  if (listing) return 0;
  report.End(tests.test_to_run_count() < tests.total_test_count() ||
                 !options.target.shapes.empty(),
             suite.scope());
  return passed && report.conforms() ? 0 : 1;
}

}  // namespace
}  // namespace tp::conformance

int main(int argc, char** argv) {
  namespace kit = tp::conformance;
  try {
    const kit::Options options = kit::ParseOptions({argv + 1, argv + argc});
    if (!options.help) return kit::CheckTarget(options);
    std::fputs(kit::kUsage, stdout);
    return 0;
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "tensorplug check: %s\n\n%s", error.what(),
                 kit::kUsage);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tensorplug check: %s\n", error.what());
  }
  return 2;
}
