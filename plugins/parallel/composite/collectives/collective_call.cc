#include "plugins/parallel/composite/collectives/collective_call.h"

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "plugins/parallel/composite/collectives/accumulator.h"
#include "plugins/parallel/composite/collectives/ops.h"

namespace tp::parallel {
namespace {

Tensor Concat(const TpContext* context, const std::vector<Tensor>& pieces,
              int64_t axis) {
  const Op& concat = Ops::Get().concat;
  const auto adds = [&](const Tensor& x) { return x->shape[axis] > 0; };
  if (std::ranges::count_if(pieces, adds) == 1) {
    return *std::ranges::find_if(pieces, adds);
  }
  return concat(pieces, {axis}, {}, context);
}

Shape ToShape(Ints dims) { return {dims.begin(), dims.end()}; }

void CheckLength(Ints shape, int64_t axis, int64_t length) {
  if (shape[axis] == length) return;
  throw Error(TP_INVALID_ARGUMENT,
              "axis " + std::to_string(axis) + " of shape " + TupleText(shape) +
                  " does not have the length " + std::to_string(length) +
                  " that like asks for");
}

}  // namespace

Ints CollectiveCall::shape(size_t member, Input input) const {
  if (network == nullptr) return part(member, input).shape();
  const auto rank = static_cast<size_t>(call.inputs[0]->rank);
  return shapes.subspan((member * inputs.size() + input) * rank, rank);
}

void CollectiveCall::SetAllResults(const Tensor& value) const {
  for (size_t member = begin(); member < end(); ++member) {
    result(member) = value;
  }
}

void CollectiveCall::CheckShapes(int64_t free_axis) const {
  const Ints first = shape(0);
  for (size_t member = 1; member < size(); ++member) {
    const Ints other = shape(member);
    for (int64_t axis = 0; axis < std::ssize(first); ++axis) {
      if (axis == free_axis || other[axis] == first[axis]) continue;
      throw Error(TP_INVALID_ARGUMENT,
                  "the components differ in shape, on axis " +
                      std::to_string(axis) + ": part 0 is " + TupleText(first) +
                      " and part " + std::to_string(member) + " is " +
                      TupleText(other));
    }
  }
}

Tensor CollectiveCall::Reduce(std::string_view reduction) const {
  CheckShapes();
  const Component& root = component(begin());
  Accumulator sum(scope.context, reduction);
  for (size_t member = begin(); member < end(); ++member) {
    const Tensor term = scope.On(component(member), [&] {
      return scope.Move(part(member), root.device);
    });
    scope.On(root, [&] { sum.Add(term); });
  }
  if (network != nullptr) {
    sum.total = network->Reduce(scope.context, sum.total,
                                reduction == "mean" ? "sum" : reduction);
  }
  return scope.On(root, [&] { return sum.Finish(size()); });
}

Tensor CollectiveCall::Gather(int64_t axis) const {
  CheckShapes(axis);
  const Component& root = component(begin());
  // This process's parts, repeated once for each process that they go to.
  std::vector<Tensor> pieces(size());
  for (size_t member = 0; member < size(); ++member) {
    pieces[member] = part(begin() + member % group.leaves.size());
  }
  if (network != nullptr) {
    std::vector<Shape> incoming(size());
    for (size_t from = 0; from < size(); ++from) {
      incoming[from] = ToShape(shape(from));
    }
    pieces = network->Exchange(scope.context, pieces, incoming);
  }
  for (size_t from = 0; from < size(); ++from) {
    scope.On(network != nullptr ? root : component(from),
             [&] { pieces[from] = scope.Move(pieces[from], root.device); });
  }
  return scope.On(root, [&] { return Concat(scope.context, pieces, axis); });
}

Tensor CollectiveCall::Broadcast(size_t root) const {
  if (network == nullptr) return part(root);
  const size_t here = group.leaves.size();
  return network->Broadcast(scope.context, part(begin() + root % here),
                            ToShape(shape(root)), root / here);
}

void CollectiveCall::ReduceScatter(std::string_view reduction, int64_t axis,
                                   const Lengths& lengths) const {
  // In one process, this takes a step for each member and not for each pair.
  if (network == nullptr) return Scatter(Reduce(reduction), axis, lengths);
  ReducePieces(reduction, axis, lengths);
}

void CollectiveCall::ReducePieces(std::string_view reduction, int64_t axis,
                                  const Lengths& lengths) const {
  CheckShapes();
  Exchange(axis, lengths,
           [&](const TpContext* context, const std::vector<Tensor>& pieces) {
             Accumulator sum(context, reduction);
             for (const Tensor& piece : pieces) sum.Add(piece);
             return sum.Finish(pieces.size());
           });
}

void CollectiveCall::AllToAll(int64_t split_axis, int64_t concat_axis,
                              const Lengths& lengths) const {
  CheckShapes(concat_axis);
  if (!HasManySmallPieces()) {
    Exchange(split_axis, lengths,
             [&](const TpContext* context, const std::vector<Tensor>& pieces) {
               return Concat(context, pieces, concat_axis);
             });
  } else if (split_axis != concat_axis) {
    Scatter(Gather(concat_axis), split_axis, lengths);
  } else {
    Shuffle(split_axis, lengths);
  }
}

// With many small pieces, copying everything to the first member and out again
// costs less than an op for each pair of members.
bool CollectiveCall::HasManySmallPieces() const {
  constexpr size_t kFewMembers = 4;
  constexpr size_t kSmallPiece = 64;  // In elements.
  if (network != nullptr || size() <= kFewMembers ||
      std::string_view(component(0).device->kind) != "cpu") {
    return false;
  }
  double elements = 0;
  for (size_t member = 0; member < size(); ++member) {
    double own = 1;
    // Even an empty part has positions along its other axes.
    for (const int64_t dim : shape(member)) own *= std::max<int64_t>(dim, 1);
    elements += own;
  }
  return elements <= kSmallPiece * size() * size();
}

void CollectiveCall::Shuffle(int64_t axis, const Lengths& lengths) const {
  const Op& take = Ops::Get().take;
  // For each member, the positions in the gathered parts that it gets.
  std::vector<Shape> positions(size());
  int64_t next = 0;
  for (size_t from = 0; from < size(); ++from) {
    const int64_t start = next;
    const int64_t end = start + shape(from)[axis];
    for (size_t to = 0; to < size(); ++to) {
      const int64_t first = std::exchange(next, next + lengths(from, to));
      for (int64_t i = first; i < std::min(next, end); ++i)
        positions[to].push_back(i);
    }
    scope.On(component(from),
             [&] { CheckLength(shape(from), axis, next - start); });
  }
  const Tensor all = Gather(axis);
  const Device root(all->device);
  scope.On(component(0), [&] {
    for (size_t to = 0; to < size(); ++to) {
      const Tensor indices = Tensor::FromVector(
          positions[to], {std::ssize(positions[to])}, root, scope.context);
      result(to) = take({all, indices}, {axis}, {}, scope.context);
    }
  });
}

void CollectiveCall::Scatter(const Tensor& x, int64_t axis,
                             const Lengths& lengths) const {
  std::vector<Tensor> pieces = Split(x, 0, axis, lengths);
  for (size_t to = 0; to < size(); ++to) result(to) = std::move(pieces[to]);
}

std::vector<Tensor> CollectiveCall::Split(const Tensor& x, size_t from,
                                          int64_t axis,
                                          const Lengths& lengths) const {
  const Op& slice = Ops::Get().slice;
  Shape start(axis + 1, 0);
  Shape stop(axis + 1, std::numeric_limits<int64_t>::max());
  const Shape step(axis + 1, 1);
  std::vector<Tensor> pieces;
  scope.On(component(from), [&] {
    for (size_t to = 0; to < size(); ++to) {
      stop[axis] = start[axis] + lengths(from, to);
      pieces.push_back(slice({x}, {start, stop, step}, {}, scope.context));
      start[axis] = stop[axis];
    }
    CheckLength(x.shape(), axis, stop[axis]);
  });
  return pieces;
}

void CollectiveCall::Exchange(int64_t axis, const Lengths& lengths,
                              const Merge& merge) const {
  // The piece from local member `from` to `to` is at `to * here + from`.
  const size_t here = group.leaves.size();
  std::vector<Tensor> pieces(size() * here);
  for (size_t from = 0; from < here; ++from) {
    std::vector<Tensor> own =
        Split(part(begin() + from), begin() + from, axis, lengths);
    for (size_t to = 0; to < size(); ++to) {
      pieces[to * here + from] = std::move(own[to]);
    }
  }
  // After the exchange, the block of pieces that came from a process is where
  // the block for that process was.
  const auto index = [&](size_t from, size_t local_to) {
    return (from - from % here + local_to) * here + from % here;
  };
  if (network != nullptr) {
    std::vector<Shape> incoming(pieces.size());
    for (size_t from = 0; from < size(); ++from) {
      for (size_t to = 0; to < here; ++to) {
        Shape& dims = incoming[index(from, to)] = ToShape(shape(from));
        dims[axis] = lengths(from, begin() + to);
      }
    }
    pieces = network->Exchange(scope.context, pieces, incoming);
  }
  const int64_t work = tp_num_elements(part(begin()).get());
  components.ForEach(scope, here, work, [&](size_t to, const Scope& share) {
    const Component& target = component(begin() + to);
    std::vector<Tensor> received(size());
    for (size_t from = 0; from < size(); ++from) {
      share.On(network != nullptr ? target : component(from), [&] {
        received[from] = share.Move(pieces[index(from, to)], target.device);
      });
    }
    result(begin() + to) =
        share.On(target, [&] { return merge(share.context, received); });
  });
}

}  // namespace tp::parallel
