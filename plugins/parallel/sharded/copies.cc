// Moves values onto the mesh and off it.

#include "plugins/parallel/sharded/copies.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "plugins/parallel/sharded/relayout.h"

namespace tp::sharded {
namespace {

void CollectShapes(const TpContext* context, const Tensor& tensor,
                   std::vector<Shape>& shapes) {
  const std::vector<Tensor> parts = PartsOf(context, tensor);
  if (parts.empty()) shapes.push_back(ToShape(tensor.shape()));
  for (const Tensor& part : parts) CollectShapes(context, part, shapes);
}

// The shapes of the parts on all the leaves of the mesh, one after the other.
Shape AllShapes(const Steps& steps, const Tensor& tensor) {
  const TpContext* context = steps.context;
  std::vector<Shape> own;
  CollectShapes(context, tensor, own);
  Shape all;
  for (const Shape& shape : own)
    all.insert(all.end(), shape.begin(), shape.end());
  if (!steps.mesh.spans_processes()) return all;
  const Device cpu("cpu");
  const Tensor packed = steps.mesh.Pack(context, 1, [&](int64_t /*rank*/) {
    return Tensor::FromVector(all, {std::ssize(all)}, cpu, context);
  });
  const Tensor gathered = steps.Run("all_gather", {packed}, {0, 0})
                              .To(cpu, TP_COPY_IF_NEEDED, context);
  return Op("astype")({gathered}, {kDtypeOf<int64_t>}, cpu, context)
      .ToVector<int64_t>(context);
}

// Joins the leaves of `part`, which is on `level` of the mesh, on the CPU.
Tensor Join(const TpContext* context, const Tensor& part, const Splits& splits,
            int level) {
  const Device cpu("cpu");
  if (part->varies == 0 && LevelsOf(splits) >> level == 0) {
    return part.To(cpu, TP_COPY_IF_NEEDED, context);
  }
  std::vector<Tensor> parts = PartsOf(context, part);
  const auto split = std::ranges::find_if(
      splits, [&](const Split& s) { return (s.levels >> level & 1) != 0; });
  if (split == splits.end()) return Join(context, parts[0], splits, level + 1);
  for (Tensor& inner : parts) inner = Join(context, inner, splits, level + 1);
  return Op("concat")(parts, {split->axis}, cpu, context);
}

}  // namespace

Splits WithSplit(const Mesh& mesh, const Splits& splits, Ints shape,
                 int64_t axis, Levels levels) {
  Splits result;
  const auto add = [&](Levels some, int64_t along) {
    if (some == 0 || shape[along] == 0) return;
    Insert(result, {some, along, 1, mesh.EvenCuts(some, shape[along])});
  };
  Levels on_axis = levels;
  for (const Split& split : splits) {
    if (split.axis == axis) {
      on_axis |= split.levels;
    } else if ((split.levels & levels) == 0) {
      Insert(result, split);
    } else if (std::ranges::count(splits, split.axis, &Split::axis) == 1) {
      add(split.levels & ~levels, split.axis);
    }
  }
  add(on_axis, axis);
  return result;
}

// `pack` compares the shapes of the parts, so the numbers go into an empty one.
void CheckAgreed(const Steps& steps, Ints shape, int64_t axis, Levels levels) {
  if (!steps.mesh.spans_processes()) return;
  const auto hash = std::hash<std::string>()(ShapeText(shape));
  const Shape numbers = {0, axis, levels, static_cast<int64_t>(hash >> 40)};
  const Tensor packed = steps.mesh.Pack(
      steps.context, 1,
      [&](int64_t /*rank*/) { return EmptyOnHost(steps.context, numbers); });
  if (std::ranges::count(packed.shape(), TP_UNKNOWN_DIM) == 0) return;
  throw Error(TP_INVALID_ARGUMENT,
              "the ranks disagree on the shape, the axis or the level; this "
              "one splits " +
                  (shape.empty() ? "its piece" : ShapeText(shape)) +
                  " along axis " + std::to_string(axis) +
                  ". To give each rank's own piece, use pack");
}

Value Scatter(const Steps& steps, const Tensor& source, int64_t axis,
              Levels levels) {
  const Device cpu("cpu");
  Tensor whole = source.To(cpu, TP_COPY_IF_NEEDED, steps.context);
  Value value = {source->dtype, ToShape(source.shape())};
  value.splits = WithSplit(steps.mesh, {}, value.shape, axis, levels);
  const auto piece = [&](int64_t member) {
    if (value.splits.empty()) return whole;
    Shape start(axis + 1, 0);
    Shape stop(axis + 1, std::numeric_limits<int64_t>::max());
    start[axis] = value.splits[0].cuts[member];
    stop[axis] = value.splits[0].cuts[member + 1];
    return Op("slice")({whole}, {start, stop, Shape(axis + 1, 1)}, cpu,
                       steps.context);
  };
  value.part = steps.mesh.Pack(steps.context, LevelsOf(value.splits), piece);
  return value;
}

Value FromPieces(const Steps& steps, const Tensor& pieces, int64_t axis) {
  const Mesh& mesh = steps.mesh;
  const Shape all = AllShapes(steps, pieces);
  const auto rank = static_cast<size_t>(pieces->rank);
  const Levels levels = pieces->varies & mesh.levels();
  Value value = {pieces->dtype, ToShape(Ints(all).first(rank)), pieces};
  Cuts cuts(mesh.CountMembers(levels) + 1, 0);
  for (int64_t leaf = 0; leaf < mesh.CountMembers(mesh.levels()); ++leaf) {
    const Ints shape = Ints(all).subspan(leaf * rank, rank);
    value.shape[axis] = shape[axis];
    if (!std::ranges::equal(shape, value.shape)) {
      throw Error(TP_INVALID_ARGUMENT, "pieces may differ only along axis " +
                                           std::to_string(axis) +
                                           ", but have the shapes " +
                                           ShapeText(Ints(all).first(rank)) +
                                           " and " + ShapeText(shape));
    }
    cuts[mesh.Project(leaf, mesh.levels(), levels) + 1] = shape[axis];
  }
  std::partial_sum(cuts.begin(), cuts.end(), cuts.begin());
  value.shape[axis] = cuts.back();
  if (cuts.back() == 0) {
    value.part = steps.Upload(value.dtype, value.shape, nullptr);
  } else if (levels != 0) {
    value.splits = {{levels, axis, 1, std::move(cuts)}};
  }
  return value;
}

Tensor ToPieces(const Steps& steps, const Value& value) {
  Splits plain;
  for (const Split& split : value.splits) {
    if (split.blocks == 1 && !IsSplitAlong(plain, split.axis)) {
      plain.push_back(split);
    } else {
      plain =
          WithSplit(steps.mesh, plain, value.shape, split.axis, split.levels);
    }
  }
  return Normalized(steps, Relayout(steps, value, plain)).part;
}

Tensor Assemble(const Steps& steps, const Value& value) {
  // Only the splits that a concatenation undoes are left to the host.
  Splits kept = value.splits;
  std::erase_if(kept, [&](const Split& split) {
    return split.blocks > 1 ||
           (steps.mesh.spans_processes() && (split.levels & 1) != 0);
  });
  const Tensor part = Relayout(steps, value, kept).part;
  // The leaves are read directly, so this is where the mesh can time out.
  if (!kept.empty()) Check(api->wait(steps.context, part->device, part.get()));
  return Join(steps.context, part, kept, 0);
}

}  // namespace tp::sharded
