#include "plugins/cpu/windows/tables.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "plugins/cpu/device/view.h"

namespace tp::cpu {
namespace {

Offsets Moved(Offsets from, Offsets step, int64_t count = 1) {
  return {from.input + count * step.input, from.panel + count * step.panel};
}

}  // namespace

void AppendTable(std::span<const Progression> axes,
                 std::vector<Offsets>& table) {
  int64_t total = 1;
  Offsets first{};
  for (const Progression& axis : axes) {
    total *= axis.count;
    first = Moved(first, axis.first);
  }
  if (total == 0) return;
  table.resize(table.size() + total);
  Offsets* out = &table[table.size() - total];
  out[0] = first;
  int64_t done = 1;
  for (size_t i = axes.size(); i-- > 0;) {
    const Progression axis = axes[i];
    // Each round doubles the entries, until the axis is complete.
    for (int64_t have = 1; have < axis.count; have *= 2) {
      const Offsets shift = Moved({}, axis.step, have);
      const int64_t count = std::min(have, axis.count - have) * done;
      Offsets* to = out + have * done;
#pragma omp simd
      for (int64_t j = 0; j < count; ++j) {
        to[j].input = out[j].input + shift.input;
        to[j].panel = out[j].panel + shift.panel;
      }
    }
    done *= axis.count;
  }
}

void PanelCopy::Prepare(std::span<const Progression> axes) {
  axes_.assign(1, {.count = 1});
  for (const Progression& axis : axes) {
    Progression& last = axes_.back();
    if (axis.count == 1) {
      last.first = Moved(last.first, axis.first);
    } else if (last.count == 1 ||
               last.step == Moved({}, axis.step, axis.count)) {
      last = {last.count * axis.count, Moved(last.first, axis.first),
              axis.step};
    } else {
      axes_.push_back(axis);
    }
  }
  Progression& densest = *std::ranges::min_element(
      axes_, {}, [](const Progression& x) { return std::abs(x.step.input); });
  run_ = densest;
  densest.count = std::min<int64_t>(densest.count, 1);
  starts_.clear();
  AppendTable(axes_, starts_);
}

void PanelCopy::Run(const Loops& loops, std::byte* panel,
                    const std::byte* channel, int64_t channel_bytes,
                    int64_t channels, int64_t size) const {
  for (const Offsets& start : starts_) {
    CopyToRows(loops, panel + start.panel, run_.step.panel,
               channel + start.input, run_.step.input, channel_bytes,
               run_.count, channels, size);
  }
}

void WindowClasses::Prepare(const Box& positions, const Box& taps,
                            std::span<const Layout> input) {
  std::swap(sides_, last_sides_);
  sides_.clear();
  // The distance between neighbours on an axis, in each panel.
  int64_t sum_bytes = positions.count * sum_row_bytes_;
  int64_t weight_bytes = taps.count * weight_row_bytes_;
  for (size_t i = 0; i < axes_.size(); ++i) {
    sum_bytes /= positions.sides[i].length();
    weight_bytes /= taps.sides[i].length();
    segments_.clear();
    axes_[i].Split(positions.sides[i], taps.sides[i], segments_);
    for (const Segment& segment : segments_) {
      const int64_t bytes = segment.taps.count > 0 ? input[i].element_bytes : 0;
      const auto offsets = [&](Segment::Sequence x, Interval side,
                               int64_t row) {
        const Offsets first = {0, (x.first - side.begin) * row};
        // A step that is never taken may be too long to count in bytes.
        if (x.count < 2) return Progression{x.count, first};
        return Progression{
            x.count, first, {x.element_step * bytes, x.step * row}};
      };
      Side side = {i, offsets(segment.positions, positions.sides[i], sum_bytes),
                   offsets(segment.taps, taps.sides[i], weight_bytes)};
      side.positions.first.input = (segment.element - input[i].origin) * bytes;
      sides_.push_back(side);
    }
  }
  if (sides_ == last_sides_) return;
  table_.clear();
  bounds_.assign(1, 0);
  positions_.resize(axes_.size());
  taps_.resize(axes_.size());
  AddClasses(0);
}

// Adds a class for each choice of sides, from the axis whose first is `side`.
void WindowClasses::AddClasses(size_t side) {
  if (side == sides_.size()) {
    for (const auto* axes : {&positions_, &taps_}) {
      AppendTable(*axes, table_);
      bounds_.push_back(table_.size());
    }
    return;
  }
  const size_t axis = sides_[side].axis;
  size_t next = side;
  while (next < sides_.size() && sides_[next].axis == axis) ++next;
  for (; side < next; ++side) {
    positions_[axis] = sides_[side].positions;
    taps_[axis] = sides_[side].taps;
    AddClasses(next);
  }
}

void WindowClasses::Run(const WindowLoop& loop, Windows windows) const {
  const auto part = [&](size_t i) {
    return std::span(table_).subspan(bounds_[i], bounds_[i + 1] - bounds_[i]);
  };
  for (size_t i = 0; i + 1 < bounds_.size(); i += 2) {
    windows.positions = part(i);
    windows.taps = part(i + 1);
    if (windows.first || !windows.taps.empty()) loop.run(windows);
  }
}

}  // namespace tp::cpu
