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
  for (const auto group :
       {LoadingCases, CopyCases, OwnershipCases, OrderingCases, DlpackCases,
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

Suite::Suite(Target target, std::chrono::duration<double> patience)
    : target_(std::move(target)),
      subject_(target_),
      worker_([this](const std::string& name) { return Serve(name); },
              patience),
      spare_(
          [this](const std::string& name) {
            subject_.ForbidOpening();
            return Serve(name);
          },
          patience),
      case_names_{std::string(kOpenCase)} {
  opening_ = worker_.Ask(case_names_.front());
  if (opening_.verdict == Verdict::kUnsupported) {
    throw std::runtime_error(opening_.text);
  }
  if (!opened()) return;
  std::istringstream survey(std::exchange(opening_.text, ""));
  std::getline(survey, device_name_);
  std::getline(survey, target_.file);
  survey >> spans_ >> std::ws;
  for (std::string name; std::getline(survey, name);) {
    case_names_.push_back(name);
  }
}

Suite::~Suite() {
  if (spans_) worker_.Dismiss();
}

Outcome Suite::Run(const std::string& name) {
  if (name == kOpenCase) return opening_;
  const Case* fixed = FixedCase(name);
  const bool fresh = fixed != nullptr && fixed->fresh;
  if (left_job_) {
    return {Verdict::kUnsupported,
            "a failure took this process out of its job"};
  }
  Worker& worker = fresh && spans_ ? spare_ : worker_;
  if (fresh) worker.Stop();
  Outcome outcome = worker.Ask(name);
  if (fresh) worker.Stop();
  left_job_ = spans_ && !fresh && outcome.verdict == Verdict::kFailed;
  return outcome;
}

std::string Suite::Serve(const std::string& name) {
  if (name == kOpenCase) return Survey();
  const Case* fixed = FixedCase(name);
  if (fixed == nullptr || !fixed->fresh) subject_.Open();
  if (fixed == nullptr) return RunOpCase(subject_, name);
  try {
    if (fixed->fresh) {
      fixed->run(subject_);
    } else {
      subject_.ExpectNoLeak(kReleases, [&] { fixed->run(subject_); });
    }
  } catch (const Error& error) {
    throw Violation(fixed->rule, "success", error.what());
  }
  return "";
}

// One line each: the device, its plugin's file, whether it spans processes, and
// the other cases.
std::string Suite::Survey() {
  subject_.Open();
  if (!target_.file.empty()) {
    const std::string kind = LoadPlugin(target_.file);
    if (!Uses(*subject_.device().get(), kind)) {
      throw Unsupported(target_.file + " is a plugin of kind " + kind +
                        ", which " + target_.spec + " does not use");
    }
  }
  std::ostringstream survey;
  survey << subject_.device()->name << '\n'
         << (target_.file.empty() ? subject_.plugin_file() : target_.file)
         << '\n'
         << (subject_.device()->total_components !=
             subject_.device()->num_components)
         << '\n';
  for (const Case* each : FixedCases()) survey << each->name << '\n';
  for (const std::string& name : OpCaseNames(subject_)) survey << name << '\n';
  return survey.str();
}

}  // namespace tp::conformance
