// A program of 1.0 that calls every function of the runtime, but for the two
// that only plugins can. Its argument is the folder of the plugins of 1.0.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorplug/runtime.h>

static const TpRuntime* tp;
static const DLDataType kFloat = {kDLFloat, 32, 1};
static const int64_t kTwo[] = {2};

static void Expect(bool holds, const char* what, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\n", line, what);
  exit(1);
}
static void Succeeds(TpError* error, int line) {
  Expect(error == NULL, error != NULL ? error->message : "", line);
}
#define EXPECT(condition) Expect(condition, #condition, __LINE__)
#define OK(call) Succeeds(call, __LINE__)

static char text[1 << 16];
static void Append(void* state, const char* piece) {
  strncat(text, piece, sizeof text - strlen(text) - 1);
}
static const TpSink kText = {Append, NULL};
// Whether the text since the last call has `word`.
static bool Said(const char* word) {
  const bool found = strstr(text, word) != NULL;
  text[0] = '\0';
  return found;
}

static TpTensor* Pair(TpDevice* device, float a, float b) {
  TpTensor* pair;
  OK(tp->from_host(NULL, device, kFloat, (TpInts){kTwo, 1}, (float[]){a, b},
                   &pair));
  return pair;
}

// Releases `pair`.
static bool Was(TpTensor* pair, float a, float b) {
  float values[2];
  OK(tp->wait(NULL, pair->device, pair));
  OK(tp->to_host(NULL, pair, values, sizeof values));
  tp->release(pair);
  return values[0] == a && values[1] == b;
}

static TpTensor* Run(const TpContext* context, const char* op,
                     const TpTensor* x, const TpTensor* y) {
  TpTensor* result;
  OK(tp->run(context, &(TpCall){.struct_size = sizeof(TpCall),
                                .op = tp->op_find(op),
                                .inputs = (const TpTensor*[]){x, y},
                                .num_inputs = y != NULL ? 2 : 1,
                                .results = &result,
                                .num_results = 1}));
  return result;
}

static void NotePlugin(void* state, const TpPluginInfo* info) {
  if (info->error == NULL && info->num_devices == 2) Append(state, info->kind);
}

static void NoteFallback(void* state, const char* op, const char* device,
                         int64_t count) {
  if (count > 0 && strcmp(device, "masked:1") == 0) Append(state, op);
}

static TpError* Double(const TpContext* context, const TpCall* call) {
  return tp->run(
      context,
      &(TpCall){.struct_size = sizeof(TpCall),
                .op = tp->op_find("add"),
                .inputs = (const TpTensor*[]){call->inputs[0], call->inputs[0]},
                .num_inputs = 2,
                .results = call->results,
                .num_results = 1});
}

static TpError* Negate(void* state, const TpContext* context, TpTensors inputs,
                       TpTensor** results, size_t num_results) {
  results[0] = Run(context, "negative", inputs.data[0], NULL);
  return NULL;
}

static void Tables(const char* folder) {
  char path[4096];
  const char* kind;
  snprintf(path, sizeof path, "%s/tensorplug_single.so", folder);
  OK(tp->plugin_load(path, &kind));
  EXPECT(strcmp(kind, "single") == 0);
  OK(tp->plugin_add_dir(folder));
  OK(tp->plugin_list(NotePlugin, NULL));
  EXPECT(Said("masked"));

  TpError* error = tp->error_new(TP_ABORTED, "%d", 7);
  EXPECT(error->code == TP_ABORTED && strcmp(error->message, "7") == 0);
  tp->error_free(error);

  DLDataType dtype;
  EXPECT(tp->dtype_at(0, &dtype) && tp->dtype_name(dtype) != NULL);
  OK(tp->dtype_promote(kFloat, (DLDataType){kDLFloat, 64, 1}, &dtype));
  EXPECT(strcmp(tp->dtype_name(dtype), "float64") == 0);

  EXPECT(tp->op_find(tp->op_at(0)->name) == tp->op_at(0));
  const TpOp* op;
  OK(tp->op_register(&(TpOpRow){.struct_size = sizeof(TpOpRow),
                                .signature = "old.double(x, /)",
                                .doc = "Twice x.",
                                .samples = "[3]",
                                .decompose = Double},
                     &op));
  EXPECT(tp->op_sample(op, 0)->shapes[0].ints.data[0] == 3);
}

static void Ops(const TpTensor* x) {
  EXPECT(Was(tp->retain(x), 1, 2));
  EXPECT(Was(Run(NULL, "old.double", x, NULL), 2, 4));
  TpTensor* half;
  OK(tp->scalar((DLDataType){kDLFloat, 64, 1}, &(double){0.5}, &half));
  OK(tp->profile_start());
  EXPECT(Was(Run(NULL, "multiply", x, half), 0.5F, 1));
  OK(tp->profile_stop(kText));
  EXPECT(Said("multiply"));
  tp->release(half);
  OK(tp->print(NULL, x, TP_PRINT_ALL, kText));
  EXPECT(Said(x->device->name));

  TpTensor* y;
  OK(tp->host_call(NULL, (TpCallback){Negate, NULL, NULL}, (TpTensors){&x, 1},
                   &(TpType){x->device, kFloat, 0, {kTwo, 1}}, &y, 1));
  EXPECT(Was(y, -1, -2));
}

static void Programs(const TpTensor* x) {
  TpVariable* total;
  OK(tp->variable_new(NULL, x, &total));
  TpContext context = {.struct_size = sizeof context};
  TpTensor* arg;
  OK(tp->trace_begin(&(TpType){x->device, kFloat, x->varies, {kTwo, 1}}, 1,
                     (TpLocator){NULL, NULL}, &context.recorder, &arg));
  const TpTensor* square = Run(&context, "multiply", arg, arg);
  OK(tp->variable_assign(&context, total, square, true));
  TpFunction* function;
  OK(tp->trace_end(&context, context.recorder, (TpTensors){&square, 1},
                   &function));
  tp->recorder_free(context.recorder);
  tp->release(square);
  tp->release(arg);

  TpTensor* y;
  EXPECT(tp->function_accepts(function, (TpTensors){&x, 1}));
  OK(tp->function_call(NULL, function, (TpTensors){&x, 1}, &y, 1));
  EXPECT(Was(y, 1, 4));
  OK(tp->variable_read(NULL, total, &y));
  EXPECT(Was(y, 2, 6));
  OK(tp->function_text(NULL, function, TP_STAGE_TRACED, TP_FORMAT_TEXT, kText));
  EXPECT(Said("multiply"));
  tp->function_free(function);
  tp->variable_release(total);
}

static void Gradients(const TpTensor* x) {
  TpContext context = {.struct_size = sizeof context};
  OK(tp->tape_new(TP_TAPE_FORWARD, &context.recorder));
  OK(tp->tape_watch(NULL, context.recorder, x, x));
  const TpTensor* square = Run(&context, "multiply", x, x);
  TpTensor* slope;
  OK(tp->tape_tangent(NULL, context.recorder, square, &slope));
  EXPECT(Was(slope, 2, 8));
  tp->recorder_free(context.recorder);

  TpTensor* y;
  OK(tp->tape_new(0, &context.recorder));
  OK(tp->tape_watch(NULL, context.recorder, x, NULL));
  OK(tp->with_derivative(&context, (TpCallback){Negate, NULL, NULL},
                         (TpTensors){&x, 1}, (TpTensors){&square, 1}, &y));
  OK(tp->tape_gradient(NULL, context.recorder,
                       &(TpGradient){.struct_size = sizeof(TpGradient),
                                     .targets = {(const TpTensor*[]){y}, 1},
                                     .sources = {&x, 1},
                                     .results = &slope}));
  EXPECT(Was(slope, -1, -1));
  tp->recorder_free(context.recorder);
  tp->release(y);
  tp->release(square);
}

static void Exchange(void) {
  TpDevice *cpu, *pair;
  OK(tp->device_open_dlpack((DLDevice){kDLCPU, 0}, &cpu));
  OK(tp->device_open("parallel(cpu, masked(mask=k))", &pair));
  TpTensor *x = Pair(cpu, 1, 2), *y, *parts[2];

  DLManagedTensorVersioned* managed;
  const TpExport shared = {.struct_size = sizeof shared, .copy = TP_COPY_NEVER};
  OK(tp->to_dlpack(NULL, x, &shared, &managed));
  OK(tp->from_dlpack(NULL, managed, cpu, TP_COPY_NEVER, &y));
  EXPECT(Was(y, 1, 2));
  DLManagedTensor* legacy;
  OK(tp->to_dlpack_legacy(NULL, x, NULL, &legacy));
  OK(tp->from_dlpack_legacy(NULL, legacy, NULL, TP_COPY_ALWAYS, &y));
  EXPECT(Was(y, 1, 2));

  OK(tp->shard(NULL, x, pair, 0, &y));
  OK(tp->unshard(NULL, y, 0, parts));
  EXPECT(Was(parts[0], 1, 2));
  tp->release(y);
  OK(tp->pack(NULL, pair, (const TpTensor*[]){x, x}, 2, &y));
  EXPECT(Was(Run(NULL, "all_reduce", y, NULL), 2, 4));
  OK(tp->unpack(NULL, y, parts, 2));
  EXPECT(Was(parts[0], 1, 2) && Was(parts[1], 1, 2));
  tp->release(y);

  OK(tp->transfer(NULL, x, pair->components[1], TP_COPY_IF_NEEDED, &y));
  TpMemory memory = {.struct_size = sizeof memory};
  OK(tp->device_memory(y->device, &memory));
  EXPECT(memory.in_use == 8 && memory.limit == -1 && Was(y, 1, 2));
  tp->release(x);
  tp->device_retain(cpu);
  tp->device_release(cpu);
  tp->device_release(cpu);
  tp->device_release(pair);
}

static void Warn(void* warned, const char* warning) { *(bool*)warned = true; }

int main(int argc, char** argv) {
  tp = tp_runtime(TP_ABI_VERSION);
  EXPECT(argc == 2 && tp != NULL && tp->struct_size >= sizeof *tp);
  static bool warned;
  tp->warning_redirect((TpSink){Warn, &warned});
  Tables(argv[1]);
  const char* specs[] = {"cpu", "masked:1", "single(cpu)",
                         "parallel(single(masked), cpu(threads=1))"};
  for (size_t i = 0; i < sizeof specs / sizeof *specs; ++i) {
    TpDevice* device;
    OK(tp->device_open(specs[i], &device));
    TpTensor* x = Pair(device, 1, 2);
    Ops(x);
    Programs(x);
    Gradients(x);
    tp->release(x);
    tp->device_release(device);
  }
  OK(tp->fallback_list(NoteFallback, NULL));
  EXPECT(warned && Said("multiply"));
  Exchange();
  puts("all is as in 1.0");
  return 0;
}
