// The kernels of the collective ops, which combine the parts of a tensor.

#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_COLLECTIVES_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_COLLECTIVES_H_

#include "plugins/parallel/composite/collectives/collective_call.h"

namespace tp::parallel {

// The state of one device's collective kernels. Run flattens the inputs to the
// leaves of the mesh, applies the op's algorithm to each group of leaves, and
// assembles the result. If a group spans processes, they first hold a
// rendezvous, which tells each the shapes of the others' parts.
class Collectives {
 public:
  using Algorithm = void (*)(const CollectiveCall&);

  static TpKernel Find(const TpOp& op);  // Null if it is not one of these.

  // `network` is null unless the device spans processes.
  Collectives(Components& components, const Mesh& mesh, Network* network)
      : components_(components), mesh_(mesh), network_(network) {}

  void Run(Algorithm algorithm, const TpContext* context,
           const TpCall& call) const;

 private:
  Parts Compute(Algorithm algorithm, const Scope& scope,
                const TpCall& call) const;
  void Rendezvous(Algorithm algorithm, CollectiveCall& collective) const;

  Components& components_;
  const Mesh& mesh_;
  Network* const network_;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_COLLECTIVES_H_
