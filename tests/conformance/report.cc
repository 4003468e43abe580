#include "tests/conformance/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "tests/conformance/ops.h"

namespace tp::conformance {
namespace {

constexpr std::string_view kFailed = "FAILED";

bool OnTerminal() { return isatty(STDOUT_FILENO) != 0; }

void ClearProgress() {
  if (OnTerminal()) fmt::print("\r\x1b[K");
}

// Breaks a line of words, so that each further one starts at `indent`.
std::string Wrapped(std::string_view words, size_t indent) {
  constexpr size_t kWidth = 80;
  std::string text;
  while (indent + words.size() > kWidth) {
    const size_t space = words.rfind(' ', kWidth - indent);
    if (space == std::string_view::npos) break;
    text.append(words.substr(0, space)).append("\n").append(indent, ' ');
    words.remove_prefix(space + 1);
  }
  return text.append(words);
}

}  // namespace

void Report::Begin(const std::string& device, int num_cases) {
  device_ = device;
  num_cases_ = num_cases;
  fmt::print("Checking {}: {} case{}\n\n", device, num_cases,
             num_cases == 1 ? "" : "s");
}

void Report::Starting(const std::string& name) const {
  if (OnTerminal()) {
    ClearProgress();
    fmt::print("[{}/{}] {}",
               total_.passed + total_.unsupported + total_.failed + 1,
               num_cases_, name);
  }
  std::fflush(stdout);
}

void Report::Finished(const std::string& name, const Outcome& outcome) {
  ClearProgress();
  if (const std::string group = name.substr(0, name.find('.'));
      group != group_) {
    EndGroup();
    group_ = group;
  }
  int Tally::* count = &Tally::passed;
  if (outcome.verdict == Verdict::kFailed) {
    count = &Tally::failed;
    failures_.push_back(name);
    if (outcome.text.starts_with(fmt::format("rule {}:", kLoads.number))) {
      loaded_ = false;
    }
    fmt::print("\n{} {}\n{}\n\n", kFailed, name, outcome.text);
  } else if (outcome.verdict == Verdict::kUnsupported) {
    count = &Tally::unsupported;
  }
  ++(in_group_.*count);
  ++(total_.*count);

  if (!name.starts_with(kOpPrefix)) return;
  const size_t slash = name.find('/');
  const std::string op =
      name.substr(kOpPrefix.size(), slash - kOpPrefix.size());
  const bool failed = outcome.verdict == Verdict::kFailed;
  std::string& dtypes =
      routes_[op][failed ? std::string(kFailed) : outcome.text];
  dtypes += (dtypes.empty() ? "" : ", ") + name.substr(slash + 1);
}

void Report::EndGroup() {
  if (group_.empty()) return;
  fmt::print("{:<10} {:>5} passed {:>5} not supported {:>5} failed\n", group_,
             in_group_.passed, in_group_.unsupported, in_group_.failed);
  in_group_ = {};
}

// An op that takes a route for only some dtypes is listed under those dtypes.
// Its other dtypes fall back, and are not listed.
void Report::PrintOpTable() const {
  constexpr size_t kIndent = 17;
  for (const std::string_view route :
       {kNative, kDecomposed, kFallback, kFailed}) {
    int count = 0;
    std::map<std::string, std::string> ops_by_dtypes;
    for (const auto& [op, dtypes] : routes_) {
      const auto found = dtypes.find(std::string(route));
      const bool mixed = dtypes.size() > 1;
      if (found == dtypes.end() || (mixed && route == kFallback)) continue;
      ops_by_dtypes[mixed ? "in " + found->second + ": " : ""] += op + " ";
      ++count;
    }
    if (count == 0 && route == kFailed) continue;
    fmt::print("{:<10} {:>5}", route, count);
    std::string separator = " ";
    for (auto& [dtypes, ops] : ops_by_dtypes) {
      ops.pop_back();
      fmt::print("{}{}", separator, Wrapped(dtypes + ops, kIndent));
      separator = "\n" + std::string(kIndent, ' ');
    }
    fmt::print("\n");
  }
}

std::string Report::Conclusion(bool partial) const {
  if (!loaded_) return "could not be loaded";
  if (!failures_.empty()) return "does not conform";
  if (!conforms()) return "had nothing checked";
  if (!partial) return "conforms";
  return fmt::format("was checked in part, and the {} selected case{}{} passed",
                     total_.passed, total_.passed == 1 ? "" : "s",
                     total_.unsupported > 0 ? " that it supports" : "");
}

void Report::End(bool partial, const std::string& scope) {
  EndGroup();
  if (!routes_.empty()) {
    fmt::print(
        "\nOps, by how they run. Dtypes that are not listed fall back.\n");
    PrintOpTable();
  }
  if (!failures_.empty()) {
    const std::string names = fmt::to_string(fmt::join(failures_, " "));
    fmt::print("\nFailed: {}\n", Wrapped(names, 8));
  }
  const std::chrono::duration<double> time =
      std::chrono::steady_clock::now() - start_;
  const int not_run =
      num_cases_ - total_.passed - total_.unsupported - total_.failed;
  fmt::print("\n{} {}: {} passed, {} not supported, {} failed{}, in {:.1f} s\n",
             device_, Conclusion(partial) + (conforms() ? scope : ""),
             total_.passed, total_.unsupported, total_.failed,
             not_run > 0 ? fmt::format(", {} not run", not_run) : "",
             time.count());
}

}  // namespace tp::conformance
