#ifndef TENSORPLUG_PLUGINS_PARALLEL_SHARDED_PLACED_CALL_H_
#define TENSORPLUG_PLUGINS_PARALLEL_SHARDED_PLACED_CALL_H_

#include <vector>

#include "plugins/parallel/sharded/placement.h"

namespace tp::sharded {

// A call whose inputs have been moved to where the Placement wants them.
class PlacedCall {
 public:
  // `kept` has further splits for input 0, along an axis that has no label.
  PlacedCall(const Steps& steps, const Call& call, const Placement& placement,
             const Splits& kept = {});

  // The part that the op gets for an input, which the caller may replace.
  Tensor& part(size_t input);
  Values Run();

 private:
  void PrepareToCombine(Levels levels, TpCall& own);

  const Steps& steps_;
  const Call& call_;
  const Placement& placement_;
  // Empty for an input that is passed as it is. A second reference would keep
  // the mesh from overwriting one that was donated.
  std::vector<Tensor> moved_;
  std::vector<TpAttr> attrs_;
  Levels passed_sum_;  // Where the op runs on the terms of pending sums.
};

}  // namespace tp::sharded

#endif  // TENSORPLUG_PLUGINS_PARALLEL_SHARDED_PLACED_CALL_H_
