// The tables of offsets that the loops of windows go through. They hide the
// rank, the strides, the dilations and the padding from those loops.

#ifndef TENSORPLUG_PLUGINS_CPU_WINDOWS_TABLES_H_
#define TENSORPLUG_PLUGINS_CPU_WINDOWS_TABLES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/window_loops.h"
#include "plugins/cpu/windows/geometry.h"

namespace tp::cpu {

// One axis of a table: `count` offsets, evenly spaced.
struct Progression {
  bool operator==(const Progression&) const = default;

  int64_t count;
  Offsets first;
  Offsets step;
};

// Appends each sum of one entry from every axis, in row-major order.
void AppendTable(std::span<const Progression> axes,
                 std::vector<Offsets>& table);

// Copies a box of elements from each of several channels into the rows of a
// panel, which has a lane for each channel.
class PanelCopy {
 public:
  // Takes the box, as offsets into a channel and into the panel.
  void Prepare(std::span<const Progression> axes);
  void Run(const Loops& loops, std::byte* panel, const std::byte* channel,
           int64_t channel_bytes, int64_t channels, int64_t size) const;

 private:
  std::vector<Progression> axes_;
  Progression run_;              // The axis along which the input is densest.
  std::vector<Offsets> starts_;  // Of each such run.
};

// A box of windows, sorted into classes that take the same taps: the inside,
// each edge and corner, and each phase of a dilated input. So no loop tests for
// padding, or multiplies it.
class WindowClasses {
 public:
  // How the input is laid out along an axis: offset 0 is at element `origin`.
  struct Layout {
    int64_t origin;
    int64_t element_bytes;
  };

  // The panels of sums and of weights have a row for each position and for each
  // tap of the boxes.
  WindowClasses(std::span<const WindowAxis> axes, int64_t sum_row_bytes,
                int64_t weight_row_bytes)
      : axes_(axes),
        sum_row_bytes_(sum_row_bytes),
        weight_row_bytes_(weight_row_bytes) {}

  // Keeps its tables if the boxes are like the last ones.
  void Prepare(const Box& positions, const Box& taps,
               std::span<const Layout> input);
  // Calls the loop for each class.
  void Run(const WindowLoop& loop, Windows windows) const;

 private:
  // A Segment, as offsets.
  struct Side {
    bool operator==(const Side&) const = default;

    size_t axis;
    Progression positions;
    Progression taps;
  };

  void AddClasses(size_t side);

  std::span<const WindowAxis> axes_;
  int64_t sum_row_bytes_;
  int64_t weight_row_bytes_;
  std::vector<Segment> segments_;
  std::vector<Side> sides_;  // Those of one axis are together.
  std::vector<Side> last_sides_;
  // The sides of the class that is being added.
  std::vector<Progression> positions_;
  std::vector<Progression> taps_;
  // The positions of the first class, its taps, those of the next, and so on.
  std::vector<Offsets> table_;
  std::vector<size_t> bounds_;  // Where each of these starts or ends.
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_WINDOWS_TABLES_H_
