#include "plugins/cpu/windows/geometry.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "plugins/cpu/device/view.h"
#include "plugins/cpu/simd/arithmetic.h"

namespace tp::cpu {
namespace {

// For any `a`, and a positive `b`.
int64_t CeilingOf(int64_t a, int64_t b) {
  return a / b + static_cast<int64_t>(a % b > 0);
}

// The x for which a * x is 1 modulo m, by Euclid's algorithm. It may be
// negative. `a` and `m` have no common factor.
int64_t InverseOf(int64_t a, int64_t m) {
  int64_t x = 1;
  for (int64_t y = 0; m != 0; a = std::exchange(m, a % m)) {
    x = std::exchange(y, x - a / m * y);
  }
  return x;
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

int64_t WindowAxis::tap_period() const {
  return input_dilation / std::gcd(dilation, input_dilation);
}

void WindowAxis::Split(Interval some_positions, Interval some_taps,
                       std::vector<Segment>& segments) const {
  // Every so many positions take the same taps: those of one phase.
  const int64_t period = input_dilation / std::gcd(stride, input_dilation);
  const int64_t tap_step = tap_period();
  const int64_t unit = input_dilation / tap_step;
  // In elements, from one position of a phase to the next, and likewise for
  // taps.
  const int64_t ahead = stride / (input_dilation / period);
  const int64_t across = dilation / unit;
  const int64_t inverse = InverseOf(across, tap_step);

  for (int64_t phase = 0; phase < std::min(period, some_positions.length());
       ++phase) {
    const int64_t position = some_positions.begin + phase;
    const int64_t place = position * stride + some_taps.begin * dilation - low;
    // So many taps come before the first that falls on an element, if any does.
    const auto rest =
        static_cast<int64_t>(Int128{-place / unit} * inverse % tap_step);
    const int64_t missed = rest < 0 ? rest + tap_step : rest;
    const bool hits = place % unit == 0 && missed < some_taps.length();
    const int64_t tap_count =
        hits ? CeilingOf(some_taps.length() - missed, tap_step) : 0;
    const int64_t start =
        hits ? (place + missed * dilation) / input_dilation : 0;

    const int64_t count = CeilingOf(some_positions.end - position, period);
    for (int64_t i = 0, length = 0; i < count; i += length) {
      const int64_t element = start + i * ahead;
      length = count - i;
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
      const int64_t taken = before(elements + margin) - skipped;
      const int64_t tap =
          some_taps.begin + (taken > 0 ? missed + skipped * tap_step : 0);
      segments.push_back(
          {.positions = {position + i * period, length, period, ahead},
           .taps = {tap, taken, tap_step, across},
           .element = taken > 0 ? element + skipped * across : 0});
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
