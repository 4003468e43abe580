// The right operands of a program's products that are worth keeping packed.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_WEIGHTS_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_WEIGHTS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "plugins/cpu/compile/plan.h"
#include "plugins/cpu/compile/weight_cache.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {

// The distinct matrices among a program's arguments that its products read.
// Constants are packed at once. Any other is looked up at each run, and packed
// once it is seen not to change, as are the constants of a large model.
class Weights {
 public:
  // Refers to `plan`.
  Weights(const Launch& launch, const Plan& plan);

  size_t size() const { return matrices_.size(); }
  // The matrix that a step reads, or kNone.
  int32_t IndexOf(size_t step) const { return by_step_[step]; }
  bool IsConstant(int32_t index) const {
    return index != kNone && matrices_[index].constant != nullptr;
  }

  // Sets each of `panels` to a matrix's packed form, or to null. They are valid
  // for as long as the result is kept.
  std::vector<Packed> Find(const Launch& launch, const TpCall& call,
                           std::byte** panels) const;

 private:
  struct Entry {
    const Node* product;  // The first that reads it.
    Operand operand;      // As the cache knows it. Its buffer is an argument.
    Packed constant;
    int64_t delay = 0;  // The runs in which it is not yet looked up.
  };

  // Sets the delays of the float matrices, if together they are large.
  void DelayLargeModel();
  void PackConstants(const Launch& launch, const TpProgram& program);

  std::vector<Entry> matrices_;
  std::vector<int32_t> by_step_;
  mutable std::atomic<int64_t> runs_ = 0;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_WEIGHTS_H_
