// A compiled program. It is lowered to a graph, fused into groups, planned and
// made into steps, in time that is linear in its length.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_EXECUTABLE_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_EXECUTABLE_H_

#include <cstddef>
#include <string>
#include <vector>

#include "plugins/cpu/compile/plan.h"
#include "plugins/cpu/compile/steps.h"
#include "plugins/cpu/compile/weights.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {

class Executable {
 public:
  Executable(const Launch& launch, WeightCache& cache,
             const TpProgram& program);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  // As TpExecutable.run. Each run has an arena of its own.
  void Run(const Launch& launch, const TpCall& call) const;
  std::string Text() const;

 private:
  void BindResults(const Launch& launch, const TpCall& call,
                   std::byte** frame) const;

  const Plan plan_;
  const std::vector<Weights> weights_;  // By step.
  std::vector<Step> steps_;
  // What is blamed if there is no memory for each result, and for the arena.
  std::vector<const char*> result_origins_;
  const char* arena_origin_ = "program";
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_EXECUTABLE_H_
