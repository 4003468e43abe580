// Runs a small network across two devices, with no copy on the way in or out,
// and checks it against plain loops.
//
//   cc demo.c $(tensorplug config --cflags --libs) -lm

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensorplug/runtime.h>

enum { kRows = 101, kInputs = 8, kHidden = 16 };

static const TpRuntime* tp;

static void Check(TpError* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", error->message);
  tp->error_free(error);
  exit(1);
}

// Lends `data` to tensorplug. The struct has no deleter, so both must outlive
// the tensor; on another device the result is a copy.
static TpTensor* Borrow(DLManagedTensorVersioned* managed, float* data,
                        int64_t shape[2], TpDevice* device) {
  *managed = (DLManagedTensorVersioned){
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .dl_tensor = {data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape}};
  TpTensor* tensor;
  Check(tp->from_dlpack(NULL, managed, device,
                        device == NULL ? TP_COPY_NEVER : TP_COPY_IF_NEEDED,
                        &tensor));
  return tensor;
}

// Applies an op with at most two inputs and one attribute, and releases them.
static TpTensor* Apply(const char* op, TpTensor* a, TpTensor* b,
                       const TpAttr* attr) {
  TpTensor* result;
  const TpCall call = {.struct_size = sizeof call,
                       .op = tp->op_find(op),
                       .inputs = (const TpTensor*[]){a, b},
                       .num_inputs = b != NULL ? 2 : 1,
                       .attrs = attr,
                       .num_attrs = attr != NULL ? 1 : 0,
                       .results = &result,
                       .num_results = 1};
  Check(tp->run(NULL, &call));
  tp->release(a);
  tp->release(b);
  return result;
}

static void Put(void* file, const char* text) { fputs(text, file); }

int main(void) {
  tp = tp_runtime(TP_ABI_VERSION);
  if (tp == NULL) return 1;

  static float batch[kRows * kInputs];
  static float weights[kInputs * kHidden];
  for (int i = 0; i < kRows * kInputs; ++i) batch[i] = sinf((float)i);
  for (int i = 0; i < kInputs * kHidden; ++i) weights[i] = cosf((float)i);

  TpDevice* device;
  Check(tp->device_open("parallel(cpu, cpu)", &device));
  DLManagedTensorVersioned loans[2];
  TpTensor* x = Borrow(&loans[0], batch, (int64_t[]){kRows, kInputs}, NULL);
  TpTensor* w =
      Borrow(&loans[1], weights, (int64_t[]){kInputs, kHidden}, device);

  TpTensor* y;
  Check(tp->shard(NULL, x, device, 0, &y));
  y = Apply("matmul", y, w, NULL);
  y = Apply("nn.relu", y, NULL, NULL);
  y = Apply("sum", y, NULL, &(TpAttr){TP_INT, .i = 0});
  y = Apply("all_reduce", y, NULL, NULL);
  Check(tp->print(NULL, y, TP_PRINT_ALL, (TpSink){Put, stdout}));

  TpTensor* parts[2];
  Check(tp->unpack(NULL, y, parts, 2));
  DLManagedTensorVersioned* result;
  const TpExport no_copy = {sizeof no_copy, .copy = TP_COPY_NEVER};
  Check(tp->to_dlpack(NULL, parts[0], &no_copy, &result));

  int wrong = 0;
  for (int unit = 0; unit < kHidden; ++unit) {
    double expected = 0;
    for (int row = 0; row < kRows; ++row) {
      double sum = 0;
      for (int i = 0; i < kInputs; ++i) {
        sum += batch[row * kInputs + i] * weights[i * kHidden + unit];
      }
      expected += fmax(sum, 0);
    }
    wrong += !(fabs(((float*)result->dl_tensor.data)[unit] - expected) < 1e-3);
  }
  printf("\n%d of %d sums differ from plain loops\n", wrong, kHidden);

  result->deleter(result);
  tp->release(parts[0]);
  tp->release(parts[1]);
  tp->release(y);
  tp->release(x);
  tp->device_release(device);
  return wrong != 0;
}
