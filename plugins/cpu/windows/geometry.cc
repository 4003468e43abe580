#include "plugins/cpu/windows/geometry.h"

#include <algorithm>
#include <numeric>

#include "plugins/cpu/device/view.h"

namespace tp::cpu {
namespace {

// For any `a`, and a positive `b`.
int64_t CeilingOf(int64_t a, int64_t b) {
  return a / b + static_cast<int64_t>(a % b > 0);
}

}  // namespace

Interval WindowAxis::Reach(Interval some_positions, Interval some_taps) const {
  const auto element = [&](int64_t position, int64_t tap, int64_t further) {
    const int64_t place = position * stride + tap * dilation - low + further;
    return std::clamp(CeilingOf(place, input_dilation), -margin,
                      elements + margin);
  };
  return {element(some_positions.begin, some_taps.begin, 0),
          element(some_positions.end - 1, some_taps.end - 1, 1)};
}

int64_t WindowAxis::LongestReach(int64_t position_count,
                                 int64_t tap_count) const {
  const int64_t distance =
      (position_count - 1) * stride + (tap_count - 1) * dilation;
  return std::min(distance / input_dilation + 1, elements + 2 * margin);
}

void WindowAxis::Split(Interval some_positions, Interval some_taps,
                       std::vector<Segment>& segments) const {
  // In a dilated input, only every so many taps of a position reach an element,
  // and every so many positions take the same taps: those of one phase.
  const auto every = [&](int64_t distance) {
    const int64_t common = std::gcd(distance, input_dilation);
    return Segment::Sequence{.step = input_dilation / common,
                             .element_step = distance / common};
  };
  Segment segment = {.positions = every(stride), .taps = every(dilation)};
  const int64_t period = segment.positions.step;
  const int64_t tap_period = segment.taps.step;
  const int64_t ahead = segment.positions.element_step;
  const int64_t across = segment.taps.element_step;
  const int64_t end = elements + margin;

  for (int64_t phase = 0; phase < std::min(period, some_positions.length());
       ++phase) {
    const int64_t position = some_positions.begin + phase;
    const auto place = [&](int64_t tap) {
      return position * stride + tap * dilation - low;
    };
    const int64_t tried =
        some_taps.begin + std::min(tap_period, some_taps.length());
    int64_t tap = some_taps.begin;
    while (tap < tried && place(tap) % input_dilation != 0) ++tap;
    const int64_t tap_count =
        tap < tried ? CeilingOf(some_taps.end - tap, tap_period) : 0;
    const int64_t start = tap < tried ? place(tap) / input_dilation : 0;

    const int64_t count = CeilingOf(some_positions.end - position, period);
    for (int64_t i = 0; i < count; i += segment.positions.count) {
      const int64_t element = start + i * ahead;
      int64_t length = count - i;
      // Counts the taps that fall before `edge`. The segment ends where the
      // last of them gets past it.
      const auto before = [&](int64_t edge) {
        const int64_t n = std::clamp<int64_t>(CeilingOf(edge - element, across),
                                              0, tap_count);
        if (n > 0) {
          length = std::min(
              length, CeilingOf(edge - element - (n - 1) * across, ahead));
        }
        return n;
      };
      const int64_t skipped = before(-margin);
      segment.taps.count = before(end) - skipped;
      const bool any = segment.taps.count > 0;
      segment.taps.first = any ? tap + skipped * tap_period : some_taps.begin;
      segment.element = any ? element + skipped * across : 0;
      segment.positions.first = position + i * period;
      segment.positions.count = length;
      segments.push_back(segment);
    }
  }
}

Boxes::Boxes(std::span<const WindowAxis> axes, int64_t WindowAxis::* length,
             int64_t limit)
    : axes_(axes), length_(length), cut_(axes.size() - 1) {
  int64_t inner = 1;
  while (cut_ > 0 && axes[cut_].*length <= limit / inner) {
    inner *= axes[cut_--].*length;
  }
  count_ = parts_ = DivideUp(axes[cut_].*length, limit / inner);
  total_ = axes[cut_].*length * inner;
  for (const WindowAxis& axis : axes.first(cut_)) {
    count_ *= axis.*length;
    total_ *= axis.*length;
  }
  Get(0, largest_);
}

void Boxes::Get(int64_t index, Box& box) const {
  box.sides.resize(axes_.size());
  box.first = 0;
  box.count = 1;
  int64_t inner = 1;
  for (size_t i = axes_.size(); i-- > 0;) {
    const int64_t length = axes_[i].*length_;
    Interval& side = box.sides[i] = {0, length};
    if (i <= cut_) {
      const int64_t parts = i == cut_ ? parts_ : length;
      const auto start = [&](int64_t part) {
        return length / parts * part + std::min(part, length % parts);
      };
      side = {start(index % parts), start(index % parts + 1)};
      index /= parts;
    }
    box.first += side.begin * inner;
    box.count *= side.length();
    inner *= length;
  }
}

}  // namespace tp::cpu
