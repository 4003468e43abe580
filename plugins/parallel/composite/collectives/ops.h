#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_OPS_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_OPS_H_

#include "tensorplug/handles.hpp"

namespace tp::parallel {

// The ops that collectives are made of.
struct Ops {
  // The first call is made while a device opens, when no fork can happen. So a
  // child never inherits the static's initialisation lock in a locked state.
  static const Ops& Get() {
    static const Ops ops;
    return ops;
  }

  Op add{"add"};
  Op all_gather{"all_gather"};
  Op all_reduce{"all_reduce"};
  Op all_to_all{"all_to_all"};
  Op astype{"astype"};
  Op broadcast_from{"broadcast_from"};
  Op concat{"concat"};
  Op divide{"divide"};
  Op maximum{"maximum"};
  Op minimum{"minimum"};
  Op multiply{"multiply"};
  Op reduce_scatter{"reduce_scatter"};
  Op reshape{"reshape"};
  Op slice{"slice"};
  Op take{"take"};
  Op zeros_like{"zeros_like"};
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_OPS_H_
