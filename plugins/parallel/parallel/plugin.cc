// The parallel device, whose components are all in this process.

#include "plugins/parallel/composite/composite.h"

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  using tp::parallel::Composite;
  return tp::Entry<Composite>(
      runtime, plugin,
      {.kind = "parallel",
       .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_FORK_SAFE,
       .options = Composite::kOptions,
       .min_components = 1,
       .max_components = 1024});
}
