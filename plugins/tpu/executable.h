// Runs compiled programs: a piece on one chip, or a collective on several.

#ifndef TENSORPLUG_PLUGINS_TPU_EXECUTABLE_H_
#define TENSORPLUG_PLUGINS_TPU_EXECUTABLE_H_

#include <memory>
#include <vector>

#include "plugins/tpu/client.h"
#include "plugins/tpu/lowering/lower.h"

namespace tp::tpu {

// A piece of a program, compiled for one chip. Run queues it and returns at
// once, so most failures appear later, in its results. If the launch itself
// fails after the library has consumed a donated argument, the error is
// TP_DATA_LOSS.
class Executable {
 public:
  Executable(Chip& chip, const TpProgram& program, const Target& target);

  void Run(const TpContext* context, const TpCall* call) const;
  void Text(const TpContext* context, TpSink sink) const;

 private:
  void Launch(const TpCall& call) const;
  bool LostArguments(const TpCall& call) const;

  Chip& chip_;
  const std::shared_ptr<const Module> module_;
  const Loaded loaded_;
  std::vector<int64_t> donated_;  // The arguments that results replace.
};

// The collective hook. Returns false, and does nothing, unless the inputs are
// on distinct chips of one client.
bool AllReduce(const TpCall& call);

}  // namespace tp::tpu

#endif  // TENSORPLUG_PLUGINS_TPU_EXECUTABLE_H_
