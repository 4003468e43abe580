#include "core/profile/report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "core/profile/advice.h"

namespace tensorplug {
namespace {

constexpr size_t kMaxAdvice = 20;
constexpr size_t kMaxOpsInAdvice = 4;

using Cells = std::vector<std::string>;

// `sides` has '<' or '>' for each column.
std::string InColumns(const std::vector<Cells>& lines, std::string_view sides) {
  std::vector<size_t> widths(sides.size());
  for (const Cells& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) {
      widths[i] = std::max(widths[i], line[i].size());
    }
  }
  std::string text;
  for (const Cells& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) {
      const std::string pad(widths[i] - line[i].size(), ' ');
      text += (sides[i] == '<' ? line[i] + pad : pad + line[i]) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

// In the largest of the units, each 1,000 times the last, that leaves a digit
// before the point.
std::string InUnits(int64_t count, const std::array<const char*, 4>& units) {
  auto value = static_cast<double>(count);
  size_t unit = 0;
  for (; value >= 999.95 && unit + 1 < units.size(); ++unit) value /= 1000;
  const int digits = unit == 0 ? 0 : value < 9.995 ? 2 : 1;
  return fmt::format("{:.{}f} {}", value, digits, units[unit]);
}

std::string DurationText(int64_t time) {
  return InUnits(time, {"ns", "us", "ms", "s"});
}

std::string PercentText(int64_t part, int64_t whole) {
  return fmt::format(
      "{:.0f}%", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

const char* RanAsText(RanAs how, std::string_view op) {
  switch (how) {
    case RanAs::kKernel:
    case RanAs::kCollective:
      return "kernel";
    case RanAs::kProgram:
      return "program";
    case RanAs::kStep:
      return "in a program";
    case RanAs::kDecomposition:
      return "decomposition";
    case RanAs::kFallback:
      return "fallback";
    case RanAs::kLibrary:
      return op.starts_with("aten::") ? "PyTorch's CPU kernel"
                                      : "front end's fallback";
    case RanAs::kCopy:
      return "copy";
    default:
      return "-";
  }
}

// The two most usual, with their shares of the calls.
std::string UsualText(const OpTotal& total) {
  auto usual = total.usual;
  std::ranges::stable_sort(usual, std::greater(), &OpTotal::Usual::calls);
  if (usual[0].calls >= total.calls) return std::string(usual[0].shapes.view());
  return fmt::format("{} ({}); {} ({})", usual[0].shapes.view(),
                     PercentText(usual[0].calls, total.calls),
                     usual[1].shapes.view(),
                     PercentText(usual[1].calls, total.calls));
}

struct DeviceTotals {
  std::string_view name;
  int64_t time = 0;
  std::vector<const OpTotal*> ops;
  std::vector<const LossTotal*> losses;
};

// The busiest first, and likewise their ops.
std::vector<DeviceTotals> ByDevice(const Totals::Snapshot& totals) {
  std::map<std::string_view, DeviceTotals> by_name;
  for (const OpTotal& op : totals.ops) {
    by_name[op.device.view()].ops.push_back(&op);
    by_name[op.device.view()].time += op.time;
  }
  for (const LossTotal& loss : totals.losses) {
    by_name[loss.device.view()].losses.push_back(&loss);
  }
  std::vector<DeviceTotals> devices;
  for (auto& [name, device] : by_name) {
    device.name = name;
    std::ranges::sort(device.ops, std::greater(), [](const OpTotal* op) {
      return std::pair(op->time, op->calls);
    });
    devices.push_back(std::move(device));
  }
  std::ranges::stable_sort(devices, std::greater(), &DeviceTotals::time);
  return devices;
}

std::string OpsText(const DeviceTotals& device) {
  std::vector<Cells> lines = {
      {"OP", "RAN AS", "CALLS", "TIME", "SHARE", "MOVED", "USUAL SHAPES"}};
  for (const OpTotal* op : device.ops) {
    const bool timed = op->time > 0;
    lines.push_back(
        {std::string(op->op.view()), RanAsText(op->how, op->op.view()),
         std::to_string(op->calls), timed ? DurationText(op->time) : "-",
         timed ? PercentText(op->time, device.time) : "-",
         op->moved > 0 ? InUnits(op->moved, {"B", "kB", "MB", "GB"}) : "-",
         UsualText(*op)});
  }
  return fmt::format("{} took {}\n{}", device.name, DurationText(device.time),
                     InColumns(lines, "<<>>>><"));
}

// What happens until the advice is followed.
std::string InsteadText(const Advice& advice) {
  const LossTotal& largest = *advice.ended[0];
  if (largest.how == RanAs::kLibrary) {
    return fmt::format("{}; this takes a mapping in the front end, no kernel",
                       RanAsText(largest.how, largest.kernel.view()));
  }
  Cells parts;
  for (const RanAs how : {RanAs::kFallback, RanAs::kDecomposition}) {
    std::vector<std::string_view> ops;
    for (const LossTotal* loss : advice.ended) {
      const std::string_view kernel = loss->kernel.view();
      const std::string_view op = kernel.substr(0, kernel.find(' '));
      if (loss->how == how && std::ranges::count(ops, op) == 0) {
        ops.push_back(op);
      }
    }
    if (ops.empty()) continue;
    const size_t shown = std::min(ops.size(), kMaxOpsInAdvice);
    parts.push_back(
        fmt::format("the {} of {}", RanAsText(how, ""),
                    fmt::join(ops.data(), ops.data() + shown, ", ")));
    if (shown < ops.size()) {
      parts.back() += fmt::format(" and {} more", ops.size() - shown);
    }
  }
  if (!advice.alternative.empty()) {
    parts.push_back(
        fmt::format("or write {}", fmt::join(advice.alternative, ", ")));
  }
  return fmt::to_string(fmt::join(parts, "; "));
}

std::string AdviceText(const DeviceTotals& device) {
  std::vector<Cells> lines = {{"KERNEL", "SAVES UP TO", "INSTEAD OF"}};
  for (const Advice& advice : Advise(device.losses, kMaxAdvice)) {
    lines.push_back({fmt::to_string(fmt::join(advice.kernels, ", ")),
                     DurationText(advice.saving), InsteadText(advice)});
  }
  return fmt::format("Kernels to write for {}, the best first\n{}", device.name,
                     InColumns(lines, "<><"));
}

}  // namespace

std::string ReportOf(const Totals::Snapshot& totals) {
  if (totals.ops.empty()) return "No op ran.\n";
  const std::vector<DeviceTotals> devices = ByDevice(totals);
  Cells sections;
  for (const DeviceTotals& device : devices) {
    sections.push_back(OpsText(device));
  }
  if (totals.dropped > 0) {
    sections.push_back(fmt::format(
        "Calls left out, since the table is full: {}\n", totals.dropped));
  }
  if (totals.unreported > 0) {
    sections.push_back(
        fmt::format("Calls with only the time that it took to queue them, "
                    "since their device did not report: {}\n",
                    totals.unreported));
  }
  for (const DeviceTotals& device : devices) {
    if (!device.losses.empty()) sections.push_back(AdviceText(device));
  }
  if (totals.losses.empty()) sections.emplace_back("No kernel is missing.\n");
  return fmt::to_string(fmt::join(sections, "\n"));
}

}  // namespace tensorplug
