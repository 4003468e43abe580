#include "plugins/cpu/windows/sweep.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "plugins/cpu/device/allocator.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/windows/tables.h"

namespace tp::cpu {
namespace {

// The most bytes that a box of positions and a box of taps may take.
struct BoxLimits {
  int64_t sums;     // Of a panel.
  int64_t weights;  // Likewise.
  int64_t input;
};
// With these, a panel of weights stays in the first-level cache, and the input
// and the sums in the second-level one.
constexpr BoxLimits kBroadcastLimits = {128 << 10, 8 << 10, 160 << 10};
// Neighbouring boxes copy some elements twice, so small ones cost more than
// they save.
constexpr BoxLimits kLanewiseLimits = {64 << 10, 32 << 10, 160 << 10};
constexpr int64_t kMostWeightBytes = 256 << 10;
// The most bytes of unfinished sums, over all the panels that wait for further
// taps.
constexpr int64_t kOpenSumBytes = 512 << 10;

int64_t RowBytes(const ChannelPanels& panels) {
  return panels.loop.width * panels.size;
}

int64_t SumRowBytes(const ChannelPanels& panels) {
  const int64_t index = panels.loop.has_indices ? sizeof(int64_t) : 0;
  return panels.loop.width * (index + panels.size);
}

// The size of the pieces in which a sweep is done.
struct Blocking {
  Blocking(const Sweep& sweep, int64_t most_positions, int64_t most_taps)
      : positions(sweep.axes, &WindowAxis::positions, most_positions),
        taps(sweep.axes, &WindowAxis::taps, most_taps) {
    const bool copies = sweep.panels.loop.lanewise;
    input_bytes = copies ? RowBytes(sweep.panels) : sweep.panels.size;
    for (size_t i = 0; i < sweep.axes.size(); ++i) {
      const int64_t p = positions.largest().sides[i].length();
      const int64_t t = taps.largest().sides[i].length();
      const int64_t reach = sweep.axes[i].LongestReach(p, t);
      // Skipped elements are not read, but may share a cache line.
      input_bytes *= copies ? reach : std::min(reach, 2 * p * t);
    }
  }

  Boxes positions;
  Boxes taps;
  int64_t input_bytes;  // What a box of each reads, or copies if lanewise.
};

Blocking ChooseBlocking(const Sweep& sweep, int64_t threads) {
  const BoxLimits limits =
      sweep.panels.loop.lanewise ? kLanewiseLimits : kBroadcastLimits;
  // The phases of a dilated input use a panel's weights in turns.
  int64_t weights = limits.weights;
  for (const WindowAxis& axis : sweep.axes) {
    weights = std::min(weights * std::min(axis.tap_period(), axis.taps),
                       kMostWeightBytes);
  }
  Blocking best(sweep, limits.sums / SumRowBytes(sweep.panels),
                weights / RowBytes(sweep.panels));
  const auto halved = [&](bool positions) {
    const int64_t p = best.positions.largest().count;
    const int64_t t = best.taps.largest().count;
    return positions ? Blocking(sweep, DivideUp(p, 2), t)
                     : Blocking(sweep, p, DivideUp(t, 2));
  };
  while (best.input_bytes > limits.input) {
    // Halves the larger box, unless the other is what makes the input large.
    const bool larger =
        best.positions.largest().count >= best.taps.largest().count;
    const Blocking first = halved(larger);
    const Blocking second = halved(!larger);
    const bool helps = first.input_bytes <= best.input_bytes / 4 * 3 ||
                       first.input_bytes <= second.input_bytes;
    best = helps ? first : second;
  }
  constexpr int64_t kMinPositions = 48;
  while (best.positions.count() * sweep.panels.count() < 4 * (threads - 1) &&
         best.positions.largest().count >= 2 * kMinPositions) {
    best = halved(true);
  }
  return best;
}

// Makes the rows of a panel of weights, for a box of taps.
class WeightPacker {
 public:
  WeightPacker(const Loops& loops, const Sweep& sweep)
      : loops_(loops), sweep_(sweep), axes_(sweep.axes.size()) {}

  void Prepare(const Box& taps) {
    int64_t row = RowBytes(sweep_.panels);
    for (size_t i = axes_.size(); i-- > 0;) {
      const Interval side = taps.sides[i];
      const int64_t bytes = sweep_.axes[i].tap_bytes;
      axes_[i] = {side.length(), {side.begin * bytes, 0}, {bytes, row}};
      row *= side.length();
    }
    bytes_ = row;
    copy_.Prepare(axes_);
  }

  void Pack(ChannelPanels::Lanes lanes, std::byte* to) const {
    // The loops compute the spare lanes too.
    if (lanes.count < sweep_.panels.loop.width) std::memset(to, 0, bytes_);
    copy_.Run(loops_, to, sweep_.weights + lanes.channel * sweep_.filter_bytes,
              lanes.step * sweep_.filter_bytes, lanes.count,
              sweep_.panels.size);
  }

 private:
  const Loops& loops_;
  const Sweep& sweep_;
  std::vector<Progression> axes_;
  PanelCopy copy_;
  int64_t bytes_ = 0;
};

// The elements that a box of positions and a box of taps reach. A lanewise loop
// reads them from a panel, and any other where they lie.
class ReachedInput {
 public:
  ReachedInput(const Launch& launch, const Sweep& sweep, int64_t most_bytes)
      : loops_(launch.loops),
        sweep_(sweep),
        copies_(sweep.panels.loop.lanewise),
        panel_(launch.allocator, copies_ ? std::max<int64_t>(most_bytes, 1) : 0,
               1),
        layout_(sweep.axes.size()),
        axes_(sweep.axes.size()) {}

  void Prepare(const Box& positions, const Box& taps) {
    int64_t row = RowBytes(sweep_.panels);
    start_ = 0;
    for (size_t i = axes_.size(); i-- > 0;) {
      const WindowAxis& axis = sweep_.axes[i];
      const Interval reach = axis.Reach(positions.sides[i], taps.sides[i]);
      const int64_t first = std::max<int64_t>(reach.begin, 0);
      const int64_t count = std::min(reach.end, axis.elements) - first;
      layout_[i] = {reach.begin, copies_ ? row : axis.element_bytes};
      axes_[i] = {std::max<int64_t>(count, 0),
                  {0, (first - reach.begin) * row},
                  {axis.element_bytes, row}};
      if (count > 0) start_ += first * axis.element_bytes;
      row *= reach.length();
    }
    if (!copies_) return;
    copy_.Prepare(axes_);
    if (row > 0) std::memset(panel_.data(), 0, row);  // For the margins.
    if (sweep_.panels.loop.has_indices) ListIndices();
  }

  // Returns the address from which `layout` counts.
  const std::byte* Read(ChannelPanels::Lanes lanes) const {
    const WindowAxis& channels = sweep_.axes[1];
    const int64_t group_bytes = channels.elements * channels.element_bytes;
    const std::byte* x = sweep_.x + (start_ + lanes.group * group_bytes);
    if (!copies_) return x;
    copy_.Run(loops_, panel_.data(), x, group_bytes, lanes.count,
              sweep_.panels.size);
    return panel_.data();
  }

  const std::vector<WindowClasses::Layout>& layout() const { return layout_; }
  const Offsets* indices() const { return indices_.data(); }

 private:
  // For each row of the panel, the index of its elements in their planes.
  void ListIndices() {
    int64_t step = 1;
    for (size_t i = axes_.size(); i-- > 0;) {
      if (i < 2) step = 0;
      axes_[i].first.input = layout_[i].origin * step;
      axes_[i].step.input = step;
      step *= sweep_.axes[i].elements;
    }
    indices_.clear();
    AppendTable(axes_, indices_);
  }

  const Loops& loops_;
  const Sweep& sweep_;
  bool copies_;
  Scratch panel_;
  std::vector<WindowClasses::Layout> layout_;
  std::vector<Progression> axes_;  // The reach, without the margins.
  int64_t start_ = 0;              // The offset of its first element.
  PanelCopy copy_;
  std::vector<Offsets> indices_;
};

// One thread's part of a sweep.
class Sweeper {
 public:
  Sweeper(const Launch& launch, const Sweep& sweep, const Blocking& blocking)
      : loops_(launch.loops),
        sweep_(sweep),
        panels_(sweep.panels),
        blocking_(blocking),
        packs_(sweep.weights != nullptr && sweep.packed == nullptr),
        sum_bytes_(blocking.positions.largest().count * SumRowBytes(panels_)),
        open_(blocking.taps.count() == 1
                  ? 1
                  : std::clamp<int64_t>(kOpenSumBytes / sum_bytes_, 1,
                                        panels_.count())),
        sums_(launch.allocator, open_, sum_bytes_),
        weights_(launch.allocator, packs_ ? blocking.taps.largest().count : 0,
                 RowBytes(panels_)),
        packer_(launch.loops, sweep),
        input_(launch, sweep, blocking.input_bytes),
        classes_(sweep.axes, SumRowBytes(panels_), RowBytes(panels_)) {}

  // Tasks are numbered by box of positions, and then by panel.
  void Run(int64_t task, int64_t end) {
    const int64_t panels = panels_.count();
    const int64_t most = blocking_.taps.count() == 1 ? panels : open_;
    while (task < end) {
      const int64_t first = task % panels;
      const int64_t count =
          EvenPart(std::min(panels - first, end - task), most);
      blocking_.positions.Get(task / panels, positions_);
      for (int64_t box = 0; box < blocking_.taps.count(); ++box) {
        blocking_.taps.Get(box, taps_);
        input_.Prepare(positions_, taps_);
        classes_.Prepare(positions_, taps_, input_.layout());
        if (packs_) packer_.Prepare(taps_);
        for (int64_t i = 0; i < count; ++i) {
          AddTaps(first + i, sums_.data() + i % open_ * sum_bytes_);
        }
      }
      task += count;
    }
  }

 private:
  void AddTaps(int64_t panel, std::byte* sums) const {
    const ChannelPanels::Lanes lanes = panels_[panel];
    const int64_t total = blocking_.taps.total();
    alignas(64) std::array<std::byte, kMaxPanelRowBytes> bias{};
    Windows windows = {.x = input_.Read(lanes),
                       .weights = weights_.data(),
                       .sums = sums,
                       .first = taps_.first == 0,
                       .bias = bias.data(),
                       .indices = input_.indices()};
    if (packs_) packer_.Pack(lanes, weights_.data());
    if (sweep_.packed != nullptr) {
      windows.weights =
          sweep_.packed + (panel * total + taps_.first) * RowBytes(panels_);
    }
    if (windows.first && sweep_.bias != nullptr) {
      CopyRun(bias.data(), panels_.size,
              sweep_.bias + lanes.channel * sweep_.bias_bytes,
              lanes.step * sweep_.bias_bytes, lanes.count, panels_.size);
    }
    classes_.Run(panels_.loop, windows);
    if (taps_.first + taps_.count == total) Store(lanes, sums);
  }

  void Store(ChannelPanels::Lanes lanes, const std::byte* sums) const {
    const int64_t size =
        panels_.loop.has_indices ? sizeof(int64_t) : panels_.size;
    const int64_t row = SumRowBytes(panels_);
    const int64_t plane =
        blocking_.positions.total() / sweep_.axes[0].positions;
    const int64_t image = panels_.groups * panels_.per_group * plane;
    const Interval batch = positions_.sides[0];
    const int64_t start = lanes.channel * plane + positions_.first % plane;
    Target block = {.stride = lanes.step * plane,
                    .rows = lanes.count,
                    .columns = positions_.count / batch.length()};
    if (block.stride == 1) {  // The lanes are neighbours in the result too.
      block = {sweep_.out + (batch.begin * image + start) * size, image,
               batch.length(), lanes.count};
      CopyToRows(loops_, block.data, image * size, sums, row, size, block.rows,
                 block.columns, size);
      if (sweep_.finish) sweep_.finish(block);
      return;
    }
    for (int64_t i = batch.begin; i < batch.end; ++i) {
      block.data = sweep_.out + (i * image + start) * size;
      Transpose(loops_, block.data, block.stride * size, sums, row,
                block.columns, lanes.count, size);
      if (sweep_.finish) sweep_.finish(block);
      sums += block.columns * row;
    }
  }

  const Loops& loops_;
  const Sweep& sweep_;
  const ChannelPanels& panels_;
  const Blocking& blocking_;
  bool packs_;
  int64_t sum_bytes_;  // Of a panel.
  int64_t open_;       // The panels that `sums_` has room for.
  Scratch sums_;
  Scratch weights_;
  Box positions_;
  Box taps_;
  WeightPacker packer_;
  ReachedInput input_;
  WindowClasses classes_;
};

}  // namespace

int64_t ChannelPanels::count() const {
  return loop.lanewise ? DivideUp(groups, loop.width) * per_group
                       : groups * DivideUp(per_group, loop.width);
}

ChannelPanels::Lanes ChannelPanels::operator[](int64_t panel) const {
  if (loop.lanewise) {
    const int64_t group = panel / per_group * loop.width;
    return {group, group * per_group + panel % per_group, per_group,
            std::min(loop.width, groups - group)};
  }
  const int64_t each = DivideUp(per_group, loop.width);
  const int64_t first = panel % each * loop.width;
  return {panel / each, panel / each * per_group + first, 1,
          std::min(loop.width, per_group - first)};
}

int64_t Sweep::PackedBytes() const {
  return panels.count() * Boxes(axes, &WindowAxis::taps, 1).total() *
         RowBytes(panels);
}

void Sweep::PackWeights(const Launch& launch, std::byte* to) const {
  const Boxes whole(axes, &WindowAxis::taps, INT64_MAX / 2);
  WeightPacker packer(launch.loops, *this);
  packer.Prepare(whole.largest());
  const int64_t bytes = whole.total() * RowBytes(panels);
  launch.For(panels.count(), GrainFor(bytes / panels.size),
             [&](int64_t i, int64_t end) {
               for (; i < end; ++i) packer.Pack(panels[i], to + i * bytes);
             });
}

void Sweep::Run(const Launch& launch) const {
  const Blocking blocking = ChooseBlocking(*this, launch.threads);
  const int64_t cost = blocking.positions.largest().count *
                       std::min(blocking.taps.total() + 8, kGrain);
  launch.For(blocking.positions.count() * panels.count(), GrainFor(cost / 2),
             [&](int64_t task, int64_t end) {
               Sweeper(launch, *this, blocking).Run(task, end);
             });
}

}  // namespace tp::cpu
