// A program of 1.1 that calls every function that 1.1 added to the runtime. Its
// argument is the folder of the plugins of 1.1.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorplug/plugin.h>

static const TpRuntime* tp;
static const DLDataType kFloat = {kDLFloat, 32, 1};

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

static bool Fails(TpError* error) {
  const bool failed = error != NULL;
  tp->error_free(error);
  return failed;
}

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

static TpDevice* Open(const char* spec) {
  TpDevice* device;
  OK(tp->device_open(spec, &device));
  return device;
}

static TpTensor* Pair(TpDevice* device, float a, float b) {
  TpTensor* pair;
  OK(tp->from_host(NULL, device, kFloat, (TpInts){(int64_t[]){2}, 1},
                   (float[]){a, b}, &pair));
  return pair;
}

// Releases `pair`.
static bool Was(TpTensor* pair, float a, float b) {
  float values[2];
  OK(tp->to_host(NULL, pair, values, sizeof values));
  tp->release(pair);
  return values[0] == a && values[1] == b;
}

static TpCall CallOf(const char* op, TpTensor** inputs, size_t count,
                     TpTensor** result) {
  return (TpCall){.struct_size = sizeof(TpCall),
                  .op = tp->op_find(op),
                  .device = inputs[0]->device,
                  .inputs = (const TpTensor* const*)inputs,
                  .num_inputs = count,
                  .results = result,
                  .num_results = 1};
}

static TpTensor* Run(const TpContext* context, const char* op, TpTensor* x,
                     TpTensor* y) {
  TpTensor* inputs[] = {x, y};
  TpTensor* result;
  const TpCall call = CallOf(op, inputs, 2, &result);
  OK(tp->run(context, &call));
  return result;
}

static TpTensors One(TpTensor** x) {
  return (TpTensors){(const TpTensor* const*)x, 1};
}

// Adds its argument to itself. It stores that in `total`, or else returns it in
// place of the argument.
static TpFunction* Doubler(const TpTensor* like, TpVariable* total) {
  const TpType type = {like->device, kFloat, 0, {like->shape, 1}};
  TpContext tracing = {.struct_size = sizeof tracing};
  TpTensor* x;
  OK(tp->trace_begin(&type, 1, (TpLocator){0}, &tracing.recorder, &x));
  TpTensor* y = Run(&tracing, "add", x, x);
  TpFunction* function;
  if (total != NULL) {
    OK(tp->variable_assign(&tracing, total, y, false));
    OK(tp->trace_end(NULL, tracing.recorder, (TpTensors){0}, &function));
  } else {
    OK(tp->trace_end_piece(NULL, tracing.recorder, One(&y), (int32_t[]){0},
                           &function));
  }
  tp->release(x);
  tp->release(y);
  tp->recorder_free(tracing.recorder);
  return function;
}

static TpError* Count(void* count) {
  ++*(int*)count;
  return NULL;
}

static void Caches(TpDevice* device) {
  TpTensor* x = Pair(device, 1, 2);
  const TpInts key = {(int64_t[]){7}, 1};
  TpCache* cache;
  TpLookup found;
  OK(tp->cache_new(1, &cache));
  OK(tp->cache_find(NULL, cache, key, One(&x), &found));
  EXPECT(found.function == NULL && !found.run_body);
  TpFunction* function = Doubler(x, NULL);
  intptr_t dropped;
  OK(tp->cache_add(NULL, cache, (TpInts){0}, One(&x), function, 5, &dropped));
  OK(tp->cache_add(NULL, cache, key, One(&x), function, 6, &dropped));
  OK(tp->cache_find(NULL, cache, key, One(&x), &found));
  EXPECT(dropped == 5 && found.function == function && found.note == 6);
  tp->function_free(function);
  tp->cache_free(cache);

  int runs = 0;
  OK(tp->function_run_body(NULL, found.function, Count, &runs));
  TpTensor* y;
  OK(tp->function_call(NULL, found.function, One(&x), &y, 1));
  EXPECT(runs == 1 && Was(y, 2, 4));
  tp->function_free(found.function);
  tp->release(x);
}

static void Writes(TpDevice* device) {
  TpTensor* first = Pair(device, 1, 2);
  TpTensor *x, *on_host, *constant, *guarded;
  OK(tp->make_mutable(NULL, first, &x));
  tp->release(first);
  const uint64_t stamp = tp->stamp(x);
  TpTensor* next = Pair(device, 3, 4);
  tp->release(Run(NULL, "assign", x, next));
  EXPECT(stamp != 0 && tp->stamp(x) != stamp);
  OK(tp->mirror(NULL, x, &on_host));
  EXPECT((on_host->device->flags & TP_DEVICE_HOST) != 0 && Was(on_host, 3, 4));
  OK(tp->promise_constant(next, &constant));
  EXPECT((constant->flags & TP_TENSOR_READ_ONLY) != 0 && Was(constant, 3, 4));
  OK(tp->protect_import(next, TP_TENSOR_READ_ONLY, &guarded));
  EXPECT(guarded == next && Was(guarded, 3, 4));
  tp->release(next);
  tp->release(x);
}

static void Gradients(TpDevice* device) {
  TpTensor* x = Pair(device, 1, 2);
  TpContext taped = {.struct_size = sizeof taped};
  OK(tp->tape_new(0, &taped.recorder));
  OK(tp->tape_watch(NULL, taped.recorder, x, NULL));
  TpTensor* unseen = Run(NULL, "add", x, x);
  EXPECT(tp->tape_tracks(&taped, unseen) == TP_UNTRACKED);
  OK(tp->tape_missed(taped.recorder,
                     &(TpMissedCall){.struct_size = sizeof(TpMissedCall),
                                     .inputs = One(&x),
                                     .results = One(&unseen)}));
  TpTensor* y = Run(&taped, "multiply", x, unseen);
  EXPECT(tp->tape_tracks(&taped, x) == TP_TRACKED_SOURCE);
  EXPECT(tp->tape_tracks(&taped, y) == TP_TRACKED_RESULT);
  TpTensor* gradient;
  EXPECT(
      Fails(tp->tape_gradient(NULL, taped.recorder,
                              &(TpGradient){.struct_size = sizeof(TpGradient),
                                            .targets = One(&y),
                                            .sources = One(&x),
                                            .results = &gradient})));
  tp->recorder_free(taped.recorder);
  tp->release(unseen);
  tp->release(y);
  tp->release(x);
}

static TpError* CountNodes(void* count, const TpProgram* parts) {
  *(size_t*)count = parts->num_nodes;
  return NULL;
}

static void Questions(TpDevice* cpu, TpDevice* flat) {
  TpTensor* x = Pair(cpu, 1, 2);
  TpTensor* inputs[] = {x, x};
  TpTensor* y;
  const TpCall add = CallOf("add", inputs, 2, &y);
  bool yes, no;
  OK(tp->device_has_kernel(cpu, add.op, kFloat, kFloat, &yes));
  OK(tp->device_has_kernel(flat, add.op, kFloat, kFloat, &no));
  EXPECT(yes && !no);
  OK(tp->device_supports(cpu, &add, &yes));
  OK(tp->device_supports(flat, &add, &no));
  EXPECT(yes && !no);
  OK(tp->run_kernel(NULL, &add, &yes));
  EXPECT(yes && Was(y, 2, 4));

  TpAxis axes[3];
  OK(tp->op_axes(&add, axes, 3));
  EXPECT(axes[0].label >= 0 && axes[2].label == axes[0].label);
  const TpCall softmax = CallOf("nn.softmax", inputs, 1, &y);
  size_t nodes = 0;
  OK(tp->op_decompose(NULL, &softmax, CountNodes, &nodes));
  EXPECT(nodes > 1);
  tp->release(x);
}

static void Splits(TpDevice* cpu, TpDevice* whole) {
  TpTensor* x = Pair(cpu, 1, 2);
  TpTensor* split;
  OK(tp->shard_level(NULL, x, whole, 0, -1, &split));
  TpFunction* function = Doubler(split, NULL);
  OK(tp->function_plan(NULL, function, One(&split)));
  OK(tp->function_text(NULL, function, TP_STAGE_DEVICE, TP_FORMAT_TEXT, kText));
  EXPECT(Said("all is replicated") && Was(split, 1, 2));
  tp->function_free(function);
  tp->release(x);
}

static void Profiles(TpDevice* flat) {
  int runs = 0;
  OK(tp->profile_start_table());
  OK(tp->profile_fallback("their.op", flat, "float32 [2]", Count, &runs));
  OK(tp->profile_table(kText));
  EXPECT(runs == 1 && Said("their.op"));
  OK(tp->profile_stop((TpSink){0}));
}

// A device that is part of the program, and poses as one process of two.
static TpHooks rank_hooks;
static int steps;

static TpError* RunTogether(void* state, const TpContext* context,
                            TpError* (*body)(void*), void* argument) {
  ++steps;
  return body(argument);
}

static void NoteFailure(void* state, const char* message) {
  Append(state, message);
}

static TpError* OpenRank(TpDevice* device) {
  ++device->total_components;
  return NULL;
}

static TpError* LoadRank(const char* path) {
  static const TpPlugin kPlugin = {.struct_size = sizeof kPlugin,
                                   .abi_version = TP_ABI_VERSION,
                                   .kind = "rank",
                                   .hooks = &rank_hooks,
                                   .open = OpenRank};
  return tp->plugin_add(&kPlugin, path);
}

static void Ranks(const TpDevice* flat, const char* folder) {
  rank_hooks = (TpHooks){.struct_size = sizeof rank_hooks,
                         .copy_to_device = flat->hooks->copy_to_device,
                         .copy_from_device = flat->hooks->copy_from_device,
                         .deallocate = flat->hooks->deallocate,
                         .run_together = RunTogether,
                         .note_failure = NoteFailure};
  char path[4096];
  snprintf(path, sizeof path, "%s/rank.py", folder);
  FILE* file = fopen(path, "w");
  EXPECT(file != NULL && fclose(file) == 0);
  tp->plugin_set_loader(LoadRank);
  OK(tp->plugin_load(path, NULL));
  TpDevice* rank = Open("rank");
  EXPECT(strstr(rank->path, "rank.py") != NULL);

  TpTensor* x = Pair(rank, 1, 2);
  TpVariable* total;
  OK(tp->variable_new(NULL, x, &total));
  TpFunction* step = Doubler(x, total);
  OK(tp->function_call(NULL, step, One(&x), NULL, 0));
  TpTensor* value;
  OK(tp->variable_read(NULL, total, &value));
  EXPECT(steps == 1 && Was(value, 2, 4));
  text[0] = 0;
  EXPECT(Fails(tp->shard(NULL, x, rank, 5, &value)) && text[0] != 0);
  tp->function_free(step);
  tp->variable_release(total);
  tp->release(x);
  tp->device_release(rank);
}

static void Ignore(void* state, const char* warning) {}

int main(int argc, char** argv) {
  tp = tp_runtime(TP_ABI_VERSION);
  EXPECT(argc == 2 && tp != NULL && tp->struct_size >= sizeof *tp);
  tp->warning_redirect((TpSink){Ignore, NULL});
  OK(tp->plugin_add_dir(argv[1]));
  TpDevice* devices[] = {Open("cpu"), Open("flat:1"),
                         Open("whole(parallel(flat, cpu))")};
  Questions(devices[0], devices[1]);
  Splits(devices[0], devices[2]);
  Profiles(devices[1]);
  Ranks(devices[1], argv[1]);
  for (size_t i = 0; i < sizeof devices / sizeof *devices; ++i) {
    Caches(devices[i]);
    Writes(devices[i]);
    Gradients(devices[i]);
    tp->device_release(devices[i]);
  }
  puts("all is as in 1.1");
  return 0;
}
