#pragma once

#include "core/execute/graph.h"

namespace tensorplug {

// Finds out, before a piece runs on a composite device, whether a component
// would refuse it: for the shapes of its parts, or for an op that it would need
// a forbidden fallback for. Each would otherwise find that in turn, after
// others have overwritten their parts. Any thread may use it.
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
