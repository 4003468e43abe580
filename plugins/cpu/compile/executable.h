#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_EXECUTABLE_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_EXECUTABLE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "plugins/cpu/compile/plan.h"
#include "plugins/cpu/compile/plan_prefetcher.h"
#include "plugins/cpu/compile/steps.h"
#include "plugins/cpu/compile/weights.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {

// A compiled program. The constructor takes it through these stages, in time
// that is linear in its length:
//
//   Lower           ops become nodes that fill buffers       lowering.h
//                   or that write to them in place           in_place.h
//   MergeDuplicates equal inputs of products become one      duplicates.h
//   AbsorbAddends   a product takes over the adds after it   addends.h
//   Fuse            nodes are grouped into loops             fusion.h
//   Plan            groups are ordered, and buffers placed   plan.h
//   Weights         constant matrices are packed             weights.h
//   MakeStep        each group becomes a function            steps.h
//
// Run calls the steps in order. Runs may be concurrent. An error names the line
// of the user's program that the step came from, and leaves the arguments as
// they were (see Plan). So does an interrupt, which is noticed between steps
// until the first one writes to an argument.
class Executable {
 public:
  Executable(const Launch& launch, const TpProgram& program);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  // As TpExecutable.run. Each run has an arena of its own.
  void Run(const Launch& launch, const TpContext* context,
           const TpCall& call) const;
  std::string Text() const;

 private:
  void BindResults(const Launch& launch, const TpCall& call,
                   std::byte** frame) const;
  // If it throws, `next` is the step that did not finish.
  void RunSteps(const Launch& launch, const TpContext* context, Frame frame,
                size_t& next) const;
  // Runs one step, and reports its time as a part of the call `profiled`.
  void RunTimed(const Launch& launch, Frame frame, size_t step,
                uint64_t profiled) const;
  // Takes back what the first `done` steps wrote to arguments.
  void Undo(const Launch& launch, Frame frame, size_t done) const;
  void FindPolls();

  const Plan plan_;
  const Weights weights_;
  const PlanPrefetcher prefetcher_;
  std::vector<Step> steps_;
  // The steps before which a run may ask if it is interrupted.
  std::vector<size_t> polls_;
  // Whether a run has no polls and no weights to look up, as in a tiny program.
  bool plain_ = false;
  // The origins that an error names if there is no memory for a result, or for
  // the arena.
  std::vector<const char*> result_origins_;
  const char* arena_origin_ = "program";
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_EXECUTABLE_H_
