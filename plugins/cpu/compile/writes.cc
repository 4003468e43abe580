#include "plugins/cpu/compile/writes.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "plugins/cpu/kernels/copy.h"

namespace tp::cpu {
namespace {

// An index of `put` or `scatter_add`.
struct Pick {
  auto operator<=>(const Pick&) const = default;

  int64_t position;  // In range, and not negative.
  int64_t turn;      // Its place among the indices.
};

// A write node on the memory of one run.
class BoundWrite {
 public:
  BoundWrite(const Launch& launch, const Plan& plan, const Node& node,
             Frame frame)
      : launch_(launch), plan_(plan), node_(node), frame_(frame) {}

  // Checks the indices, and stores them as Picks. `sorted` brings equal indices
  // together, so that float16 and bfloat16 can be summed in float32 and rounded
  // once.
  void ReadIndices(bool sorted) const {
    const View indices = ViewOf(node_.inputs[1]);
    const int64_t length = Axes(axis(), end_axis()).count();
    int64_t turn = 0;
    for (Pick& pick : picks()) {
      int64_t index = 0;
      std::memcpy(&index, indices.Address(turn), sizeof index);
      if (index < -length || index >= length) {
        RefuseIndex(index, axis(), length);
      }
      pick = {index < 0 ? index + length : index, turn++};
    }
    if (sorted) std::ranges::sort(picks());
  }

  void Save() const {
    std::byte* saved = ViewOf(node_.outputs.back()).data();
    if (!indexed()) return Copy(launch_, ViewOf(node_.region), saved);
    ForEachSlice([&](const View& slice, int64_t first, const Pick& pick) {
      slice.Gather(0, slice.count(),
                   saved + (first + pick.turn * slice.count()) * slice.size());
    });
  }

  // `values` has the shape of the elements that the node touches.
  void Put(const Operand& values) const {
    const View from = ViewOf(values);
    if (!indexed()) return Copy(launch_, from, ViewOf(node_.region));
    const int64_t most = kTileBytes / from.size();
    ForEachSlice([&](const View& slice, int64_t first, const Pick& pick) {
      Tile tile;
      first += pick.turn * slice.count();
      for (int64_t done = 0; done < slice.count(); done += most) {
        const int64_t run = std::min(most, slice.count() - done);
        slice.Scatter(done, run, from.Read(first + done, run, tile.data()));
      }
    });
  }

  void Add(MapLoop widen, MapLoop add, MapLoop narrow) const {
    const View from = ViewOf(node_.inputs.back());
    const int64_t most = kTileBytes / SizeOf(ComputeDtype(node_.region.dtype));
    const std::span all = picks();
    ForEachSlice([&](const View& slice, int64_t first, const Pick& pick) {
      // The first of a run of equal indices adds for all of them.
      const auto same = [&](const Pick& p) {
        return p.position == pick.position;
      };
      const auto begin = all.begin() + (&pick - all.data());
      if (begin != all.begin() && same(begin[-1])) return;
      const std::span equal(begin, std::find_if_not(begin, all.end(), same));
      Tile sums;
      Tile tile;
      for (int64_t done = 0; done < slice.count(); done += most) {
        const int64_t run = std::min(most, slice.count() - done);
        std::array<const void*, 2> in = {
            slice.Read(done, run, sums.data(), widen)};
        for (const Pick& each : equal) {
          in[1] = from.Read(first + each.turn * slice.count() + done, run,
                            tile.data(), widen);
          add(sums.data(), in.data(), run);
          in[0] = sums.data();
        }
        if (narrow != nullptr) narrow(tile.data(), in.data(), run);
        slice.Scatter(done, run, narrow != nullptr ? tile.data() : sums.data());
      }
    });
  }

  bool indexed() const { return node_.inputs.size() == 3; }

 private:
  View ViewOf(const Operand& x) const {
    return x.At(plan_.PlaceOf(x).In(frame_));
  }
  int64_t axis() const { return node_.source->attrs[0].i; }
  // The indices count over the axes up to this one, as if they were merged.
  int64_t end_axis() const {
    return axis() + std::ssize(node_.region.shape) +
           std::ssize(node_.inputs[1].shape) -
           std::ssize(node_.inputs[2].shape);
  }
  View Axes(int64_t begin, int64_t end) const {
    const Operand& x = node_.region;
    View view(plan_.PlaceOf(x).In(frame_), SizeOf(x.dtype));
    for (int64_t i = begin; i < end; ++i) view.Append(x.shape[i], x.strides[i]);
    return view;
  }
  std::span<Pick> picks() const {
    return {reinterpret_cast<Pick*>(ViewOf(node_.outputs[1]).data()),
            static_cast<size_t>(node_.inputs[1].count())};
  }

  // Calls visit(slice, first, pick) for each index, within each element of the
  // axes before the indexed ones. The values of that element start at `first`.
  template <typename Visit>
  void ForEachSlice(const Visit& visit) const {
    const View outer = Axes(0, axis());
    const View indexed = Axes(axis(), end_axis());
    const View inner = Axes(end_axis(), std::ssize(node_.region.shape));
    const std::span all = picks();
    const int64_t touched = std::ssize(all) * inner.count();
    launch_.For(outer.count(), GrainFor(touched), [&](int64_t i, int64_t end) {
      for (View slice = inner; i < end; ++i) {
        std::byte* base = outer.Address(i);
        for (const Pick& pick : all) {
          slice.Rebase(base +
                       (indexed.Address(pick.position) - indexed.data()));
          visit(slice, i * touched, pick);
        }
      }
    });
  }

  const Launch& launch_;
  const Plan& plan_;
  const Node& node_;
  Frame frame_;
};

}  // namespace

Step WriteStep(const Loops& loops, const Plan& plan, const Node& node) {
  const DLDataType dtype = node.region.dtype;
  const bool adds = node.name == "scatter_add";
  return [&, saves = plan.graph.WritesArgument(node),
          add = adds ? loops.map.Find("add", ComputeDtype(dtype)) : nullptr,
          widen = adds ? loops.Widen(dtype) : nullptr,
          narrow = adds ? loops.Narrow(dtype) : nullptr](const Launch& launch,
                                                         Frame frame) {
    const BoundWrite write(launch, plan, node, frame);
    if (write.indexed()) write.ReadIndices(/*sorted=*/widen != nullptr);
    if (saves) write.Save();
    if (add != nullptr) return write.Add(widen, add, narrow);
    write.Put(node.inputs.back());
  };
}

void UndoWrite(const Launch& launch, const Plan& plan, const Node& node,
               Frame frame) {
  BoundWrite(launch, plan, node, frame).Put(node.outputs.back());
}

}  // namespace tp::cpu
