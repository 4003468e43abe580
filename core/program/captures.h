#pragma once

#include <atomic>
#include <memory>
#include <unordered_set>
#include <vector>

#include "core/base/word_lock.h"
#include "core/program/plan.h"

namespace tensorplug {

// The plan of a traced graph, kept in step with the tensors that it captured.
//
// What depends on those tensors alone is folded: it is computed here, and again
// only after a write. A captured tensor is treated in one of three ways:
//
//   never written to   Devices get it as a constant, and may compile it in.
//   written to         Devices get it as an argument. The first write costs a
//                      compilation, and later ones none.
//   exposed            Another library may write to it at any time, so it is an
//                      argument, and nothing is folded from it.
//
// Any thread may use it.
class PlanCache {
 public:
  // `traced` outlives the cache.
  explicit PlanCache(const Graph& traced) : traced_(traced) {}

  StatusOr<std::shared_ptr<const Plan>> Get(const Context& context);
  // The plan, once nothing can outdate it. Otherwise null.
  const Plan* final_plan() const { return final_plan_; }

 private:
  // A captured tensor, and its stamp when it was last read.
  struct Watched {
    Tensor* tensor;
    ValueId id;
    uint64_t stamp;
  };
  // A folded value that a write may outdate, and the plan's root for it.
  struct Folded {
    ValueId id;
    TensorRef root;
  };

  Status Compile(const Context& context);
  // Computes again the folded values that depend on tensors which were written
  // to. Returns false if the plan must be compiled again instead.
  StatusOr<bool> Update(const Context& context);

  const Graph& traced_;
  WordLock lock_;
  std::shared_ptr<const Plan> plan_;
  std::atomic<const Plan*> final_plan_ = nullptr;
  std::unordered_set<const Tensor*> written_;
  std::vector<Watched> watched_;
  std::vector<Folded> folded_;
  // The graph before folding, to which the ids refer. It is empty unless
  // `folded_` needs it.
  Graph unfolded_;
};

}  // namespace tensorplug
