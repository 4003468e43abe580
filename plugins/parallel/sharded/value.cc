#include "plugins/parallel/sharded/value.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

namespace tp::sharded {

bool Split::HasEmptyPiece() const {
  return std::ranges::adjacent_find(cuts) != cuts.end();
}

void Insert(Splits& splits, Split split) {
  const auto order = [](const Split& s) { return std::pair(s.axis, s.blocks); };
  const auto place = std::ranges::upper_bound(splits, order(split), {}, order);
  splits.insert(place, std::move(split));
}

Levels LevelsOf(const Splits& splits) {
  Levels levels = 0;
  for (const Split& split : splits) levels |= split.levels;
  return levels;
}

bool IsSplitAlong(const Splits& splits, int64_t axis) {
  return std::ranges::count(splits, axis, &Split::axis) != 0;
}

int64_t CountHeld(const Mesh& mesh, const Splits& splits, int64_t member,
                  int64_t axis, int64_t position) {
  for (const Split& split : splits) {
    if (split.axis != axis) continue;
    const int64_t own = mesh.Project(member, LevelsOf(splits), split.levels);
    position = position / split.period() * split.piece(own) +
               std::clamp<int64_t>(position % split.period() - split.cuts[own],
                                   0, split.piece(own));
  }
  return position;
}

Shape LocalShape(const Mesh& mesh, const Splits& splits, int64_t member,
                 Ints shape) {
  Shape local = ToShape(shape);
  for (const Split& split : splits) {
    local[split.axis] =
        CountHeld(mesh, splits, member, split.axis, shape[split.axis]);
  }
  return local;
}

Shape Value::StoredShape() const {
  Shape stored = shape;
  for (size_t axis = 0; axis < stored.size(); ++axis) {
    if (Repeats(axis)) stored[axis] = 1;
  }
  return stored;
}

int64_t CountOf(Ints shape) {
  if (std::ranges::count(shape, 0) != 0) return 0;  // The others may be vast.
  return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                         std::multiplies());
}

Shape ToShape(Ints shape) { return {shape.begin(), shape.end()}; }

std::string LayoutText(const Mesh& mesh, const Value& value) {
  constexpr int64_t kMaxShown = 8;
  std::string text;
  for (const Split& split : value.splits) {
    text += ", split on axis " + std::to_string(split.axis) +
            LevelsText(mesh, split.levels) + " into ";
    const int64_t count = std::ssize(split.cuts) - 1;
    for (int64_t i = 0; i < std::min(count, kMaxShown); ++i) {
      text += (i == 0 ? "" : " + ") + std::to_string(split.piece(i));
    }
    if (count > kMaxShown) text += " + ...";
    if (split.blocks > 1) {
      text += " of every " + std::to_string(split.period());
    }
  }
  if (value.sum) text += ", a pending sum" + LevelsText(mesh, value.summed());
  return text.empty() ? "replicated" : text.substr(2);
}

std::string LevelsText(const Mesh& mesh, Levels levels) {
  if (levels == mesh.levels()) return "";
  std::string text = std::has_single_bit(levels) ? " on level" : " on levels";
  for (; levels != 0; levels &= levels - 1) {
    text.append(" ").append(std::to_string(std::countr_zero(levels)));
  }
  return text;
}

}  // namespace tp::sharded
