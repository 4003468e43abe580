// Runs compiled programs: a piece on one chip, or a collective on several.

#ifndef TENSORPLUG_PLUGINS_TPU_EXECUTABLE_H_
#define TENSORPLUG_PLUGINS_TPU_EXECUTABLE_H_

#include <memory>
#include <vector>

#include "plugins/tpu/client.h"
#include "plugins/tpu/lowering/lower.h"

namespace tp::tpu {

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

// The collective hook. False unless the inputs are on distinct chips of one
// client.
bool AllReduce(const TpCall& call);

}  // namespace tp::tpu

#endif  // TENSORPLUG_PLUGINS_TPU_EXECUTABLE_H_
