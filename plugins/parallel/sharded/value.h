#ifndef TENSORPLUG_PLUGINS_PARALLEL_SHARDED_VALUE_H_
#define TENSORPLUG_PLUGINS_PARALLEL_SHARDED_VALUE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "plugins/parallel/sharded/mesh.h"
#include "support/call_text.h"

namespace tp::sharded {

using support::ShapeText;

// An axis that is split over some levels of the mesh. The axis has `blocks`
// equal blocks, and a member holds its range of each. So a split survives when
// its axis is merged with the one before:
//
//   shape (2, 4), axis 1, cuts 0 3 4    0 0 0 1     (the member that holds
//                                       0 0 0 1      each element)
//   shape (8,), 2 blocks, cuts 0 3 4    0 0 0 1 0 0 0 1
struct Split {
  bool operator==(const Split&) const = default;
  int64_t period() const { return cuts.back(); }
  int64_t piece(int64_t member) const {
    return cuts[member + 1] - cuts[member];
  }
  bool HasEmptyPiece() const;

  Levels levels;
  int64_t axis;
  int64_t blocks;
  Cuts cuts;
};

// A tensor's splits, by axis and then by count of blocks. No two share a level.
// Where two share an axis, the first cuts only between blocks of the second. An
// axis of length 0 is never split.
using Splits = std::vector<Split>;

void Insert(Splits& splits, Split split);
Levels LevelsOf(const Splits& splits);
bool IsSplitAlong(const Splits& splits, int64_t axis);

// How many elements of an axis come before `position` and are held by `member`
// of LevelsOf(splits).
int64_t CountHeld(const Mesh& mesh, const Splits& splits, int64_t member,
                  int64_t axis, int64_t position);
// The shape of what that member holds of a tensor.
Shape LocalShape(const Mesh& mesh, const Splits& splits, int64_t member,
                 Ints shape);

class Steps;

// A sum over levels of the mesh that is not yet done. It is put off so that
// several can be added up first. Once done, it is kept for later readers.
struct PendingSum {
  using View = std::function<Tensor(const Steps&, const Tensor& total)>;

  PendingSum(Levels levels, const char* cause, Tensor terms)
      : levels(levels), cause(cause), terms(std::move(terms)) {}
  // The sum of a reshape or a transpose of the terms of `base`. It is that
  // view of their total, so all the views of one tensor share an all_reduce.
  PendingSum(const std::shared_ptr<PendingSum>& base, View view)
      : levels(base->levels),
        cause(base->cause),
        base(base),
        view(std::move(view)) {}

  const Levels levels;
  const char* const cause;  // The op that made the terms.
  const Tensor terms;       // Empty if there is a base.
  const std::shared_ptr<PendingSum> base;
  const View view;
  const int depth = base ? base->depth + 1 : 0;
  std::mutex lock;
  Tensor total;
};

// A whole tensor, and how the mesh holds it: the payload of a sharded tensor.
// It is replicated on the levels that neither `splits` nor `sum` has.
struct Value {
  Levels summed() const { return sum ? sum->levels : 0; }
  // Makes the parts the terms of a new sum.
  void SumLater(Levels levels, const char* cause) {
    sum = std::make_shared<PendingSum>(levels, cause, part);
  }
  // For a value whose part is `view` of the terms of `base`.
  void SumAsView(const std::shared_ptr<PendingSum>& base,
                 PendingSum::View view) {
    // Finding the total recurses through the bases, so they must be few.
    constexpr int kMaxDepth = 16;
    if (base->depth == kMaxDepth) return SumLater(base->levels, base->cause);
    sum = std::make_shared<PendingSum>(base, std::move(view));
  }
  bool Repeats(size_t axis) const { return (repeats >> axis & 1) != 0; }
  // `shape`, with 1 for each axis that repeats.
  Shape StoredShape() const;

  DLDataType dtype;
  Shape shape;
  // On the mesh. The terms of a half-precision sum may be in float32.
  Tensor part;
  Splits splits;
  std::shared_ptr<PendingSum> sum;
  // Bit i is set if the value is the same all along axis i. That axis is not
  // split, and has length 1 in `part`. So a constant or a broadcast takes no
  // memory until it meets a tensor whose split it can take.
  uint64_t repeats = 0;
};

using Values = std::vector<Value>;

inline const Value& ValueOf(const TpTensor* tensor) {
  return *static_cast<const Value*>(tensor->payload);
}

int64_t CountOf(Ints shape);
Shape ToShape(Ints shape);

// For people, as "split on axis 0 into 3 + 2" or "replicated".
std::string LayoutText(const Mesh& mesh, const Value& value);
// As " on level 1", or nothing for all levels.
std::string LevelsText(const Mesh& mesh, Levels levels);

}  // namespace tp::sharded

#endif  // TENSORPLUG_PLUGINS_PARALLEL_SHARDED_VALUE_H_
