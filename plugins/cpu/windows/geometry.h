// Where the windows of a convolution or a pooling lie in its input.

#ifndef TENSORPLUG_PLUGINS_CPU_WINDOWS_GEOMETRY_H_
#define TENSORPLUG_PLUGINS_CPU_WINDOWS_GEOMETRY_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tp::cpu {

struct Interval {
  int64_t length() const { return end - begin; }

  int64_t begin;
  int64_t end;
};

// Positions along an axis that take the same taps. Positions and taps are
// evenly spaced, and so are the elements that they reach.
struct Segment {
  struct Sequence {
    int64_t first;
    int64_t count;
    int64_t step;
    int64_t element_step;
  };

  Sequence positions;
  Sequence taps;    // There may be none.
  int64_t element;  // That of the first position and the first tap.
};

// Along one axis, a window has `taps` places, and stands at `positions` places.
// Tap t of position p reaches the element
//
//   (p * stride + t * dilation - low) / input_dilation
//
// if that is a whole number and the input has it. The batch is such an axis
// with one tap, and the channels that a filter sums over are one with one
// position.
struct WindowAxis {
  // In a dilated input, only one in so many taps falls on an element.
  int64_t tap_period() const;
  // The elements from the first to the last that these positions and taps can
  // reach, with those of the margin.
  Interval Reach(Interval some_positions, Interval some_taps) const;
  // No less than the length of any Reach of so many positions and taps.
  int64_t LongestReach(int64_t position_count, int64_t tap_count) const;
  // Appends the segments that these positions fall into. Their taps are those
  // that reach an element or the margin.
  void Split(Interval some_positions, Interval some_taps,
             std::vector<Segment>& segments) const;

  int64_t elements = 1;
  int64_t positions = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t input_dilation = 1;
  int64_t low = 0;
  // So many zeros at each end count as elements, which makes for fewer and
  // longer segments.
  int64_t margin = 0;
  // Between elements, and between the weights of taps.
  int64_t element_bytes = 0;
  int64_t tap_bytes = 0;
};

// Some of the positions, or of the taps, of all axes together. In row-major
// order they are the `count` from `first` on.
struct Box {
  std::vector<Interval> sides;
  int64_t first;
  int64_t count;
};

// Cuts all the positions, or all the taps, into boxes of at most `limit`. No
// box is larger than the first.
class Boxes {
 public:
  // `length` is WindowAxis::positions or WindowAxis::taps, and is never 0.
  Boxes(std::span<const WindowAxis> axes, int64_t WindowAxis::* length,
        int64_t limit);

  int64_t count() const { return count_; }
  int64_t total() const { return total_; }  // Of positions or taps.
  const Box& largest() const { return largest_; }
  void Get(int64_t index, Box& box) const;

 private:
  std::span<const WindowAxis> axes_;
  int64_t WindowAxis::* length_;
  // This axis is cut into `parts_`. A box has one index of each axis before it,
  // and the whole of each after it.
  size_t cut_;
  int64_t parts_;
  int64_t count_;
  int64_t total_;
  Box largest_;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_WINDOWS_GEOMETRY_H_
