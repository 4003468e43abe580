#include "plugins/cpu/device/lines.h"

#include <algorithm>

namespace tp::cpu {
namespace {

// Calls visit(start, done, run) for each run of evenly spaced lines.
template <typename Visit>
void ForEachRun(const View& starts, int64_t first, int64_t count,
                const Visit& visit) {
  const int64_t most = starts.last().length;
  for (int64_t done = 0, run = 0; done < count; done += run) {
    run = std::min(most - (first + done) % most, count - done);
    visit(starts.Address(first + done), done, run);
  }
}

}  // namespace

void Lines::ToPanel(const Loops& loops, int64_t first, int64_t count,
                    std::byte* panel, int64_t pitch) const {
  if (length == 0) return;
  const int64_t size = starts.size();
  if (pitch == size) return Line(first).Gather(0, length, panel);
  const auto copy = [&](const std::byte* start, int64_t done, int64_t run) {
    CopyToRows(loops, panel + done * size, pitch, start, stride * size,
               starts.last().stride, length, run, size);
  };
  ForEachRun(starts, first, count, copy);
}

void Lines::FromPanel(const Loops& loops, int64_t first, int64_t count,
                      const std::byte* panel, int64_t pitch) const {
  const int64_t size = starts.size();
  if (pitch == size) return Line(first).Scatter(0, length, panel);
  const auto copy = [&](std::byte* start, int64_t done, int64_t run) {
    const std::byte* in = panel + done * size;
    if (stride == 1) {
      CopyToRows(loops, start, starts.last().stride, in, size, pitch, run,
                 length, size);
    } else {
      CopyToRows(loops, start, stride * size, in, pitch, size, length, run,
                 size);
    }
  };
  ForEachRun(starts, first, count, copy);
}

}  // namespace tp::cpu
