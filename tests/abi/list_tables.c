// Prints what only a running library knows of its interface: its ops and
// dtypes, and the options of the plugin files that are named.

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <tensorplug/plugin.h>

static const TpRuntime* tp;

static const char* const kKinds[] = {
    [TP_BOOL] = "bool",         [TP_INT] = "int",
    [TP_FLOAT] = "float",       [TP_INTS] = "ints",
    [TP_DTYPE] = "dtype",       [TP_STRING] = "str",
    [TP_NUMBER] = "number",     [TP_OPERAND] = "operand",
    [TP_OPERANDS] = "operands", [TP_MASK] = "mask",
    [TP_INDICES] = "indices",   [TP_BYTES] = "bytes"};

static void PrintAttr(TpAttr attr) {
  if (attr.kind == TP_NONE) printf("None");
  if (attr.kind == TP_BOOL || attr.kind == TP_INT) printf("%" PRId64, attr.i);
  if (attr.kind == TP_FLOAT) printf("%.15g", attr.f);
  if (attr.kind == TP_DTYPE) printf("%s", tp->dtype_name(attr.dtype));
  if (attr.kind == TP_STRING) printf("'%s'", attr.string);
  if (attr.kind != TP_INTS) return;
  printf("[");
  for (size_t i = 0; i < attr.ints.size; ++i) {
    printf("%s%" PRId64, i > 0 ? " " : "", attr.ints.data[i]);
  }
  printf("]");
}

static void PrintOp(const TpOp* op) {
  printf("op %s(", op->name);
  for (size_t i = 0; i < op->num_params; ++i) {
    const TpParam* param = op->params[i];
    printf("%s%s: %s", i > 0 ? ", " : "", param->name, kKinds[param->kind]);
    if (!(param->flags & TP_PARAM_OPTIONAL)) continue;
    printf(" = ");
    PrintAttr(param->default_value);
  }
  printf(") -> %zu%s%s%s\n", op->num_results,
         op->flags & TP_OP_PURE ? "" : ", writes",
         op->flags & TP_OP_CREATES ? ", creates" : "",
         op->flags & TP_OP_COLLECTIVE ? ", collective" : "");
}

static bool PrintOptions(const char* path) {
  void* file = dlopen(path, RTLD_NOW);
  TpError* (*entry)(const TpRuntime*, const TpPlugin**) = NULL;
  if (file != NULL) *(void**)&entry = dlsym(file, "tp_plugin_entry");
  const TpPlugin* plugin;
  if (entry == NULL || entry(tp, &plugin) != NULL) return false;
  printf("device %s\n", plugin->kind);
  for (const char* const* name = plugin->options; name && *name; ++name) {
    printf("device %s(%s=)\n", plugin->kind, *name);
  }
  return true;
}

int main(int argc, char** argv) {
  tp = tp_runtime(TP_ABI_VERSION);
  for (size_t i = 0; tp->op_at(i) != NULL; ++i) PrintOp(tp->op_at(i));
  DLDataType dtype;
  for (size_t i = 0; tp->dtype_at(i, &dtype); ++i) {
    printf("dtype %s = {%d, %d, %d}\n", tp->dtype_name(dtype), dtype.code,
           dtype.bits, dtype.lanes);
  }
  for (int i = 1; i < argc; ++i) {
    if (PrintOptions(argv[i])) continue;
    fprintf(stderr, "%s does not load\n", argv[i]);
    return 1;
  }
  return 0;
}
