// A small op as a C program runs it: through the runtime's table, to the CPU
// plugin's kernel.

#include <tensorplug/runtime.h>

// Adds two vectors of four floats `times` times, and stores the last sum.
TpError* add_from_c(const float* a, const float* b, int times, float* sum) {
  const TpRuntime* tp = tp_runtime(TP_ABI_VERSION);
  const DLDataType float32 = {kDLFloat, 32, 1};
  const TpInts shape = {(int64_t[]){4}, 1};
  TpTensor* inputs[2] = {NULL, NULL};
  TpError* error = tp->from_host(NULL, NULL, float32, shape, a, &inputs[0]);
  if (!error) error = tp->from_host(NULL, NULL, float32, shape, b, &inputs[1]);

  TpTensor* result = NULL;
  const TpCall call = {.struct_size = sizeof call,
                       .op = tp->op_find("add"),
                       .inputs = (const TpTensor* const*)inputs,
                       .num_inputs = 2,
                       .results = &result,
                       .num_results = 1};
  for (int i = 0; i < times && !error; ++i) {
    tp->release(result);
    result = NULL;
    error = tp->run(NULL, &call);
  }

  if (!error) error = tp->to_host(NULL, result, sum, 4 * sizeof(float));
  tp->release(result);
  tp->release(inputs[0]);
  tp->release(inputs[1]);
  return error;
}
