#pragma once

#include "core/execute/graph.h"

namespace tensorplug {

// Finds out, before a piece runs on a composite device, whether every component
// will accept the shapes of its parts. A dimension on which the parts differ is
// otherwise checked by each component in turn, after others have overwritten
// theirs. Any thread may use it.
class ShapeCheck {
 public:
  // `piece` outlives it.
  explicit ShapeCheck(const TpProgram& piece) : piece_(piece) {}

  Status Run(const Context& context, Device& device, Args args);

 private:
  static constexpr size_t kMaxSignatures = 256;

  Status RunOnLeaf(const Context& context, Device& device, Args args);

  const TpProgram& piece_;
  SignatureCache passed_{kMaxSignatures};
};

}  // namespace tensorplug
