// The kernels that mix the parts of a tensor.

#ifndef TENSORPLUG_PLUGINS_PARALLEL_COLLECTIVES_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COLLECTIVES_H_

#include "plugins/parallel/huddle.h"

namespace tensorplug::parallel {

// A collective op on one device.
class Collective {
 public:
  using Algorithm = void (*)(const Huddle&);
  static Algorithm Find(const TpOp& op);  // Null for another's op.

  // `network` is null unless the device spans processes.
  Collective(Algorithm algorithm, Components& components, const Mesh& mesh,
             Network* network)
      : algorithm_(algorithm),
        components_(components),
        mesh_(mesh),
        network_(network) {}

  void Run(const TpContext* context, const TpCall* call) const;

 private:
  Parts Compute(const Scope& scope, const TpCall& call) const;
  void Meet(Huddle& huddle) const;

  const Algorithm algorithm_;
  Components& components_;
  const Mesh& mesh_;
  Network* const network_;
};

}  // namespace tensorplug::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COLLECTIVES_H_
