// A three-hook plugin, built once for each VARIANT of its entry: the entry
// runs before a spec's options are known, so those cannot choose its fault.

#include <stdlib.h>
#include <string.h>

#include "tests/fixtures/heap.h"

static bool Is(const char* variant) { return strcmp(VARIANT, variant) == 0; }

static TpError* Unreachable(void* state, TpMemory* memory) { abort(); }

static TpError* Square(const TpContext* context, const TpCall* call) {
  const TpTensor* twice[] = {call->inputs[0], call->inputs[0]};
  return tp->run(context, &(TpCall){.struct_size = sizeof(TpCall),
                                    .op = tp->op_find("multiply"),
                                    .inputs = twice,
                                    .num_inputs = 2,
                                    .results = call->results,
                                    .num_results = 1});
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static struct {
    TpHooks known;
    void (*added)(void);
  } hooks = {.known = {.struct_size = sizeof(TpHooks),
                       .copy_to_device = CopyToDevice,
                       .copy_from_device = CopyFromDevice,
                       .deallocate = Deallocate},
             .added = abort};
  static TpPlugin table = {.struct_size = sizeof(TpPlugin),
                           .abi_version = TP_ABI_VERSION,
                           .kind = "entry",
                           .hooks = &hooks.known};
  tp = runtime;
  *plugin = &table;

  if (Is("longer_hooks")) hooks.known.struct_size = sizeof hooks;
  if (Is("shorter_hooks")) {
    hooks.known.struct_size = offsetof(TpHooks, summarize);
    hooks.known.memory = Unreachable;
  }
  if (Is("eager_op") || (Is("vendor_op") && tp->abi_version >= TP_ABI(1, 0))) {
    static const TpOpRow kRow = {.struct_size = sizeof(TpOpRow),
                                 .signature = "entry.square(x)",
                                 .doc = "x * x.",
                                 .samples = "[3]",
                                 .decompose = Square};
    const TpOp* op = NULL;
    return tp->op_register(&kRow, &op);
  }
  if (Is("crash")) abort();
  if (Is("missing_hook")) hooks.known.deallocate = NULL;
  if (Is("future_abi")) table.abi_version = TP_ABI(2, 0);
  if (Is("echoed_abi")) table.abi_version = runtime->abi_version;
  if (Is("size_check") && runtime->struct_size != sizeof *runtime) {
    return tp->error_new(TP_FAILED_PRECONDITION, "TpRuntime has changed");
  }
#ifdef LINKED
  tp = tp_runtime(TP_ABI_VERSION);
#endif
  return NULL;
}
