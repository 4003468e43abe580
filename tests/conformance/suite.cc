#include "tests/conformance/suite.h"

#include <algorithm>
#include <span>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "tests/conformance/case.h"
#include "tests/conformance/ops.h"

namespace tp::conformance {
namespace {

// Basic ones first: a fault there explains the failures that follow.
std::vector<const Case*> FixedCases() {
  std::vector<const Case*> cases;
  for (const auto group : {LoadingCases, CopyCases, RangeCases, OwnershipCases,
                           OrderingCases, TimingCases, DlpackCases,
                           CompositeCases, ProgramCases, GradientCases}) {
    for (const Case& each : group()) cases.push_back(&each);
  }
  return cases;
}

const Case* FixedCase(const std::string& name) {
  for (const Case* each : FixedCases()) {
    if (each->name == name) return each;
  }
  return nullptr;
}

bool Uses(const TpDevice& device, const std::string& kind) {
  return device.kind == kind ||
         std::ranges::any_of(
             std::span(device.components, device.num_components),
             [&](const TpDevice* part) { return Uses(*part, kind); });
}

}  // namespace

Suite::Suite(Target target, std::chrono::duration<double> timeout)
    : target_(std::move(target)),
      tested_(target_),
      worker_([this](const std::string& name) { return Serve(name); }, timeout),
      spare_(
          [this](const std::string& name) {
            tested_.ForbidOpening();
            return Serve(name);
          },
          timeout),
      case_names_{std::string(kOpenCase)} {
  opening_ = worker_.Ask(case_names_.front());
  if (opening_.verdict == Verdict::kUnsupported) {
    throw std::runtime_error(opening_.text);
  }
  if (!opened()) return;
  std::istringstream description(std::exchange(opening_.text, ""));
  std::getline(description, device_name_);
  std::getline(description, target_.file);
  description >> spans_processes_ >> std::ws;
  for (std::string name; std::getline(description, name);) {
    case_names_.push_back(name);
  }
}

Suite::~Suite() {
  if (spans_processes_) worker_.StopGracefully();
}

Outcome Suite::Run(const std::string& name) {
  if (name == kOpenCase) return opening_;
  const Case* fixed = FixedCase(name);
  const bool fresh = fixed != nullptr && fixed->fresh;
  if (left_job_) {
    return {Verdict::kUnsupported,
            "a failure took this process out of its job"};
  }
  Worker& worker = fresh && spans_processes_ ? spare_ : worker_;
  if (fresh) worker.Stop();
  Outcome outcome = worker.Ask(name);
  if (fresh) worker.Stop();
  left_job_ = spans_processes_ && !fresh && outcome.verdict == Verdict::kFailed;
  return outcome;
}

std::string Suite::Serve(const std::string& name) {
  if (name == kOpenCase) return OpenAndDescribe();
  const Case* fixed = FixedCase(name);
  if (fixed == nullptr || !fixed->fresh) tested_.Open();
  if (fixed == nullptr) return RunOpCase(tested_, name);
  try {
    if (fixed->fresh) {
      fixed->run(tested_);
    } else {
      tested_.ExpectNoLeak(kReleases, [&] { fixed->run(tested_); });
    }
  } catch (const Error& error) {
    throw Violation(fixed->rule, "success", error.what());
  }
  return "";
}

// One line each: the device, its plugin's file, whether it spans processes, and
// the other cases.
std::string Suite::OpenAndDescribe() {
  tested_.Open();
  if (!target_.file.empty()) {
    const std::string kind = LoadPlugin(target_.file);
    if (!Uses(*tested_.device().get(), kind)) {
      throw Unsupported(target_.file + " is a plugin of kind " + kind +
                        ", which " + target_.spec + " does not use");
    }
  }
  std::ostringstream description;
  description << tested_.device()->name << '\n'
              << (target_.file.empty() ? tested_.plugin_file() : target_.file)
              << '\n'
              << (tested_.device()->total_components !=
                  tested_.device()->num_components)
              << '\n';
  for (const Case* each : FixedCases()) description << each->name << '\n';
  for (const std::string& name : OpCaseNames(tested_))
    description << name << '\n';
  return description.str();
}

}  // namespace tp::conformance
