#ifndef TENSORPLUG_PLUGINS_PARALLEL_SHARDED_PLACEMENT_H_
#define TENSORPLUG_PLUGINS_PARALLEL_SHARDED_PLACEMENT_H_

#include <span>
#include <vector>

#include "plugins/parallel/sharded/steps.h"

namespace tp::sharded {

// An op on whole tensors. Of `call`, only the types of the tensors are read.
struct Call {
  const Value& input(size_t i) const { return *values[i]; }
  DLDataType dtype() const { return call.results[0]->dtype; }
  Ints shape() const { return ShapeOf(*call.results[0]); }

  const TpCall& call;
  std::span<const Value* const> values;  // Null where an input is absent.
};

// Chooses the splits that an op keeps, from the labels that its row gives its
// axes (see TpAxis). The inputs are numbered first, and then the results.
//
// Each level goes to the first input that is split on it along an axis with a
// label. A product looks first at its second input, which is usually the
// weight; after that the larger inputs come first, as they cost more to move.
class Placement {
 public:
  // No split is chosen on the levels that are `taken`.
  Placement(const Mesh& mesh, const Call& call, Levels taken = 0);

  // Whether an input is split along an axis that has this label.
  bool HasSplitOn(size_t input, int32_t label) const;
  Splits SplitsOf(size_t tensor) const;
  // The levels of the chosen splits whose labels the tensor lacks.
  Levels LevelsMissingFrom(size_t tensor) const;

 private:
  const TpTensor* TensorAt(size_t tensor) const;
  std::span<const TpAxis> AxesOf(size_t tensor) const;
  int64_t LengthOf(int32_t label) const;
  void Choose(const Mesh& mesh, size_t input, Levels& taken);

  const Call& call_;
  std::vector<TpAxis> axes_;
  std::vector<size_t> starts_;  // Where each tensor's axes start.
  // Their `axis` is a label, whose length is LengthOf(label).
  Splits chosen_;
};

}  // namespace tp::sharded

#endif  // TENSORPLUG_PLUGINS_PARALLEL_SHARDED_PLACEMENT_H_
