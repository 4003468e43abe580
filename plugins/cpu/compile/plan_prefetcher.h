// Fetches the description of a step into the cache before the step runs.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_PLAN_PREFETCHER_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_PLAN_PREFETCHER_H_

#include <cstddef>
#include <vector>

#include "plugins/cpu/compile/plan.h"
#include "plugins/cpu/simd/prefetch.h"

namespace tp::cpu {

// The weights of a large model push its plan out of the caches in every run. A
// step would then wait for memory at each pointer on the way to its operands'
// shapes, and for a small op that takes longer than the arithmetic.
class PlanPrefetcher {
 public:
  // It does nothing for a program with small arguments.
  explicit PlanPrefetcher(const Plan& plan);

  // `step` may be one past the last. Left on its own, GCC finds that this has
  // no effect and drops the call.
  [[gnu::always_inline]] void Fetch(size_t step) const {
    if (step + 1 >= starts_.size()) return;
    for (size_t i = starts_[step]; i < starts_[step + 1]; ++i) {
      __builtin_prefetch(lines_[i]);
      PrefetchNext<1>(&lines_[i]);  // The list is as cold as the plan.
    }
  }

 private:
  void AddNode(const Plan& plan, const Node& node);
  void AddOperand(const Operand& x);
  template <typename T>
  void Add(const T* first, size_t count = 1);

  std::vector<const void*> lines_;  // Of the cache, for one step after another.
  std::vector<size_t> starts_;      // Of each step's lines, and then the end.
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_PLAN_PREFETCHER_H_
