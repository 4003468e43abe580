// The kernels that mix the parts of a tensor.

#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_COLLECTIVES_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_COLLECTIVES_H_

#include "plugins/parallel/composite/collectives/collective_call.h"

namespace tp::parallel {

// The collective ops of one device, and the state of their kernels.
class Collectives {
 public:
  using Algorithm = void (*)(const Huddle&);

  static TpKernel Find(const TpOp& op);  // Null for another's op.

  // `network` is null unless the device spans processes.
  Collectives(Components& components, const Mesh& mesh, Network* network)
      : components_(components), mesh_(mesh), network_(network) {}

  void Run(Algorithm algorithm, const TpContext* context,
           const TpCall& call) const;

 private:
  Parts Compute(Algorithm algorithm, const Scope& scope,
                const TpCall& call) const;
  void Meet(Algorithm algorithm, Huddle& huddle) const;

  Components& components_;
  const Mesh& mesh_;
  Network* const network_;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_COLLECTIVES_H_
