// Constant right operands of matmul, packed when a program is compiled.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_WEIGHTS_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_WEIGHTS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "plugins/cpu/compile/plan.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {

// The data of Panels.
using Weights = std::shared_ptr<const std::byte>;

// Packs the constant matrices of a device's programs, and lets programs share
// the packed copies, as those of one model for several input shapes do. The
// programs own the copies; the cache holds only weak references.
class WeightCache {
 public:
  // A matrix in memory: its address, dtype, shape and strides.
  using Key = std::array<int64_t, 7>;

  // For each step, its packed right operand or null.
  std::vector<Weights> Pack(const Launch& launch, const Plan& plan);

 private:
  Weights Find(const Key& key);
  void Keep(const std::map<Key, Weights>& packed);

  // Only ever tried, since a fork may leave it held. A caller that fails to get
  // it packs a copy of its own.
  std::mutex mutex_;
  std::map<Key, Weights::weak_type> entries_;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_WEIGHTS_H_
