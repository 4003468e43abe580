// Gradients from plain C, through an op that brings its own derivative.

#include <stdio.h>
#include <stdlib.h>

#include "tensorplug/runtime.h"

static const TpRuntime* tp;

static void check(TpError* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", error->message);
  exit(EXIT_FAILURE);
}

static TpError* binary(const TpContext* context, const char* op,
                       const TpTensor* a, const TpTensor* b,
                       TpTensor** result) {
  const TpTensor* inputs[] = {a, b};
  const TpCall call = {.struct_size = sizeof call,
                       .op = tp->op_find(op),
                       .inputs = inputs,
                       .num_inputs = 2,
                       .results = result,
                       .num_results = 1};
  return tp->run(context, &call);
}

static TpError* add(const TpContext* context, const TpCall* call) {
  return binary(context, "add", call->inputs[0], call->inputs[1],
                call->results);
}

// Not the derivative of a sum, so that the test can tell which one is used.
static TpError* as_product(const TpContext* context, const TpCall* call,
                           const TpTensor* cotangent, size_t i,
                           TpTensor** result) {
  return binary(context, "multiply", cotangent, call->inputs[1 - i], result);
}

static TpTensor* number(double value) {
  TpTensor* tensor = NULL;
  check(tp->from_host(NULL, NULL, (DLDataType){kDLFloat, 64, 1},
                      (TpInts){NULL, 0}, &value, &tensor));
  return tensor;
}

// Releases `tensor`.
static void expect(const char* what, TpTensor* tensor, double expected) {
  double found = 0;
  check(tp->to_host(NULL, tensor, &found, sizeof found));
  tp->release(tensor);
  if (found == expected) return;
  fprintf(stderr, "%s is %g, not %g\n", what, found, expected);
  exit(EXIT_FAILURE);
}

int main(void) {
  tp = tp_runtime(TP_ABI_VERSION);
  const TpOpRow row = {.struct_size = sizeof row,
                       .signature = "test.odd(x, y)",
                       .decompose = add,
                       .derivative = as_product};
  const TpOp* op = NULL;
  check(tp->op_register(&row, &op));

  TpContext forward = {.struct_size = sizeof forward};
  TpContext reverse = {.struct_size = sizeof reverse, .parent = &forward};
  check(tp->tape_new(TP_TAPE_FORWARD, &forward.recorder));
  check(tp->tape_new(0, &reverse.recorder));
  TpTensor* x = number(3);
  TpTensor* direction = number(10);
  check(tp->tape_watch(NULL, forward.recorder, x, direction));
  check(tp->tape_watch(&forward, reverse.recorder, x, NULL));
  TpTensor* y = NULL;
  check(binary(&reverse, "test.odd", x, x, &y));

  TpTensor* slope = NULL;
  const TpTensor* target = y;
  const TpTensor* source = x;
  const TpGradient request = {.struct_size = sizeof request,
                              .targets = {&target, 1},
                              .sources = {&source, 1},
                              .results = &slope};
  check(tp->tape_gradient(&forward, reverse.recorder, &request));
  TpTensor* tangent = NULL;
  check(tp->tape_tangent(NULL, forward.recorder, y, &tangent));
  expect("the tangent", tangent, 60);
  check(tp->tape_tangent(NULL, forward.recorder, slope, &tangent));
  expect("the gradient's tangent", tangent, 20);
  expect("the gradient", slope, 6);
  expect("the value", y, 6);

  tp->recorder_free(reverse.recorder);
  tp->recorder_free(forward.recorder);
  tp->release(direction);
  tp->release(x);
  return EXIT_SUCCESS;
}
