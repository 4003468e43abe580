#include "tests/conformance/suite.h"

#include <algorithm>
#include <span>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "tests/conformance/blame.h"
#include "tests/conformance/case.h"
#include "tests/conformance/ops.h"

namespace tp::conformance {
namespace {

using Group = std::span<const Case> (*)();

// Basic ones first: a fault there explains the failures that follow. The op
// cases come between these two, since the later ones build on kernels.
constexpr Group kBeforeOps[] = {LoadingCases, CopyCases, RangeCases};
constexpr Group kAfterOps[] = {
    DeclarationCases, OwnershipCases, OrderingCases,       TimingCases,
    DlpackCases,      CompositeCases, CollectiveHookCases, ProcessCases,
    ShardingCases,    ProgramCases,   GradientCases};

const Case* FixedCase(const std::string& name) {
  constexpr Group kThorough[] = {HugeCases};
  for (const std::span<const Group> groups :
       {std::span<const Group>(kBeforeOps), {kAfterOps}, {kThorough}}) {
    for (const Group group : groups) {
      const auto found = std::ranges::find(group(), name, &Case::name);
      if (found != group().end()) return &*found;
    }
  }
  return nullptr;
}

bool Uses(const TpDevice& device, const std::string& kind) {
  return device.kind == kind ||
         std::ranges::any_of(
             std::span(device.components, device.num_components),
             [&](const TpDevice* part) { return Uses(*part, kind); });
}

std::string ScopeText(const TestedDevice& tested) {
  std::string text;
  for (const Arithmetic& arithmetic : kArithmetics) {
    if (!tested.Declares(arithmetic.flag)) continue;
    text += text.empty() ? " as a device that " : " and ";
    text += arithmetic.meaning;
  }
  if (const size_t count = tested.Ordinals().size(); count > 1) {
    text += ", on ordinals 0 to " + std::to_string(count - 1);
  }
  return text;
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
  std::getline(description, scope_);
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
  const auto run = [&] {
    try {
      if (fixed->fresh) return fixed->run(tested_);
      tested_.ExpectNoLeak(kReleases, [&] { fixed->run(tested_); });
    } catch (const Error& error) {
      throw Violation(fixed->rule, "success", error.what());
    }
  };
  try {
    run();
  } catch (const Violation& violation) {
    // Looks for a wrong kernel, unless the device is closed, the case is too
    // costly to repeat, or its report already names one.
    if (tested_.device().get() != nullptr && !name.starts_with("huge.") &&
        &violation.rule() != &kNarrowIndices) {
      BlameKernels(tested_, run);
    }
    throw;
  }
  return "";
}

// One line each: the device, its plugin's file, the scope, whether it spans
// processes, and the other cases.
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
              << ScopeText(tested_) << '\n'
              << tested_.spans_processes() << '\n';
  const auto name_cases = [&](std::span<const Group> groups) {
    if (!target_.shapes.empty()) return;
    for (const Group group : groups) {
      for (const Case& each : group()) description << each.name << '\n';
    }
  };
  name_cases(kBeforeOps);
  for (const std::string& name : OpCaseNames(tested_)) {
    description << name << '\n';
  }
  name_cases(kAfterOps);
  if (target_.thorough) name_cases({{HugeCases}});
  return description.str();
}

}  // namespace tp::conformance
