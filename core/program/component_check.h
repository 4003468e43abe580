#pragma once

#include "core/execute/graph.h"

namespace tensorplug {

// Finds out, before a piece runs on a composite device, whether a component
// would refuse it: because of the shapes of its parts, or because an op would
// fall back to the CPU where that is forbidden. Without this check, a component
// could fail after others have overwritten their parts. Any thread may use it.
class ComponentCheck {
 public:
  // `piece` outlives it.
  explicit ComponentCheck(const TpProgram& piece) : piece_(piece) {}

  Status Run(const Context& context, Device& device, Args args);

 private:
  static constexpr size_t kMaxSignatures = 256;

  Status RunOnLeaf(const Context& context, Device& device, Args args);

  const TpProgram& piece_;
  SignatureCache passed_{kMaxSignatures};
};

}  // namespace tensorplug
