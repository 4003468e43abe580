#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_OPS_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_OPS_H_

#include "tensorplug/handles.hpp"

namespace tp::parallel {

// The ops that collectives are made of.
struct Ops {
  // The first call comes as a device opens. No fork happens meanwhile, so none
  // leaves the lock of the static held.
  static const Ops& Get() {
    static const Ops ops;
    return ops;
  }

  Op add{"add"};
  Op astype{"astype"};
  Op concat{"concat"};
  Op divide{"divide"};
  Op maximum{"maximum"};
  Op minimum{"minimum"};
  Op multiply{"multiply"};
  Op slice{"slice"};
  Op take{"take"};
  Op zeros_like{"zeros_like"};
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_OPS_H_
