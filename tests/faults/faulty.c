// A device that conforms, unless it is opened as faulty(fault=NAME). It is
// strided, asynchronous, thread-safe and fork-safe, and speaks DLPack, so that
// there is a rule for each fault to break.

#define _POSIX_C_SOURCE 200809L

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "tests/faults/elements.h"
#include "tests/faults/queue.h"

static const TpRuntime* tp;
static pthread_t opening_thread;
static pid_t opening_process;

static Device* Lock(void* state) {
  Device* device = state;
  pthread_mutex_lock(&device->mutex);
  return device;
}

static TpError* Unlock(Device* device, TpError* error) {
  pthread_mutex_unlock(&device->mutex);
  return error;
}

static TpError* FillSlot(Device* device, TpTensor* slot) {
  const size_t size = tp_num_bytes(slot);
  const bool fits = size <= 16 << 20 || !Has(device, "small_memory");
  slot->payload = fits ? Allocate(device, size) : NULL;
  if (slot->payload != NULL) return NULL;
  if (Has(device, "unchecked_malloc")) return NULL;
  return tp->error_new(TP_RESOURCE_EXHAUSTED, "cannot allocate %zu bytes",
                       size);
}

static TpError* Finish(Device* device, const TpTensor* tensor) {
  Flush(device);
  const bool failed =
      (tensor != NULL && ((Buffer*)tensor->payload)->poisoned) ||
      (device->failed && Has(device, "sticky_error"));
  return failed ? tp->error_new(TP_OUT_OF_RANGE, "an index is out of range")
                : NULL;
}

// -------------------------------------------------------------- Kernels ----

static void Misbehave(const Device* device, const TpCall* call) {
  if (Has(device, "crash")) {
    fputs("last words <&]]> \xff\x1b\n", stderr);
    signal(SIGSEGV, SIG_DFL);  // Sanitizers would turn it into an exit.
    raise(SIGSEGV);
  }
  if (Has(device, "exit")) _exit(0);
  while (Has(device, "hang")) pause();
  if (Has(device, "scratch_leak") && tp_num_bytes(call->inputs[0]) > 65536) {
    static void* volatile scratch;
    scratch = malloc(65536);
    (void)scratch;
  }
  if (Has(device, "kept_input")) tp->retain(call->inputs[0]);
}

static Operand InputOf(const Device* device, const TpTensor* tensor) {
  Operand input = OperandOf(tensor);
  if (Has(device, "ignored_offset") && input.count == 1) input.offset = 0;
  if (Has(device, "ignored_strides") && input.rank == 1 &&
      input.strides[0] > 1) {
    input.strides[0] = 1;
  }
  return input;
}

static TpError* Launch(Device* device, const TpCall* call) {
  TpTensor* slot = call->results[0];
  Job job = {.element = ElementOf(call->op, slot->dtype)};
  if (job.element == Take && call->inputs[0]->rank != 1) {
    return tp->error_new(TP_DECLINED, "only from a vector");
  }
  const size_t writes = (call->op->flags & TP_OP_PURE) == 0;
  for (size_t i = writes; i < call->num_inputs; ++i) {
    job.inputs[i - writes] = InputOf(device, call->inputs[i]);
  }
  if ((call->donated & 1) != 0 && job.element != Take &&
      tp_num_bytes(call->inputs[0]) == tp_num_bytes(slot)) {
    slot->payload = call->inputs[0]->payload;
  } else if (!writes) {
    TpError* error = FillSlot(device, slot);
    if (error != NULL) return error;
  }
  if (Has(device, "cleared_donation") && !writes) {
    memset(((Buffer*)slot->payload)->data, 0, tp_num_bytes(slot));
  }
  job.result = OperandOf(writes ? call->inputs[0] : slot);
  Submit(device, job);
  if (Has(device, "any_donation") && call->donated != 0 &&
      slot->payload != call->inputs[0]->payload) {
    Flush(device);
    const Buffer* first = call->inputs[0]->payload;
    if (first->size > 0) memset(first->data, 0, first->size);
  }
  if (Has(device, "wrong_shape") && slot->rank == 2) slot->shape[1] = 1;
  return NULL;
}

static TpError* Kernel(void* state, const TpContext* context,
                       const TpCall* call) {
  Device* device = Lock(state);
  Misbehave(device, call);
  if (Has(device, "size_check") && call->struct_size != sizeof *call) {
    return Unlock(device, tp->error_new(TP_INTERNAL, "TpCall has changed"));
  }
  if ((Has(device, "thread_bound") &&
       !pthread_equal(pthread_self(), opening_thread)) ||
      (Has(device, "process_bound") && getpid() != opening_process)) {
    return Unlock(device,
                  tp->error_new(TP_INTERNAL, "no current driver context"));
  }
  return Unlock(device, Launch(device, call));
}

// ---------------------------------------------------------------- Hooks ----

static TpError* FindKernel(void* state, const TpOp* op, DLDataType operands,
                           DLDataType result, TpKernel* kernel,
                           void** kernel_state) {
  const Element element = ElementOf(op, result);
  if (element == NaiveSoftmax && !Has(state, "naive_softmax")) return NULL;
  if (element != NULL) *kernel = Kernel;
  return NULL;
}

static TpError* CopyToDevice(void* state, const TpContext* context,
                             const void* host, TpTensor* result) {
  static char staging[4096];
  const size_t size = tp_num_bytes(result);
  if (Has(state, "race") && size > 0 && size <= sizeof staging) {
    // The lock keeps a sanitizer quiet, but is not held for long enough.
    Lock(state);
    host = memcpy(staging, host, size);
    Unlock(state, NULL);
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
  }
  Device* device = Lock(state);
  TpError* error = FillSlot(device, result);
  Buffer* buffer = result->payload;
  if (buffer == NULL || size == 0) return Unlock(device, error);
  if (Has(device, "kept_host")) {
    free(buffer->data);
    buffer->data = (char*)host;
    ++buffer->references;
  } else if (Has(device, "whole_words")) {
    memset(buffer->data, 0, size);
    memcpy(buffer->data, host, size / 4 * 4);
  } else {
    memcpy(buffer->data, host, size);
  }
  return Unlock(device, NULL);
}

static TpError* CopyFromDevice(void* state, const TpContext* context,
                               const TpTensor* tensor, void* host) {
  Device* device = Lock(state);
  TpError* error = Has(device, "early_read") ? NULL : Finish(device, tensor);
  const Operand source = OperandOf(tensor);
  char* next = host;
  for (int64_t i = 0; i < source.count; ++i, next += source.item_size) {
    memcpy(next, Address(&source, &source, i), source.item_size);
  }
  if (Has(device, "overrun") && source.count > 0) *next = 0;
  return Unlock(device, error);
}

static void Deallocate(void* state, void* payload) {
  Device* device = Lock(state);
  Buffer* buffer = payload;
  // As if the memory had gone to its next owner.
  if (Has(device, "early_free")) memset(buffer->data, 0, buffer->size);
  Release(device, buffer);
  Unlock(device, NULL);
}

static TpError* Summarize(void* state, const TpContext* context,
                          const TpTensor* tensor, TpSink sink) {
  sink.write(sink.state, Has(state, "latin_1") ? "\xb5" : "\xc2\xb5");
  return tp->print(context, tensor, TP_PRINT_VALUES, sink);
}

static TpError* Wait(void* state, const TpContext* context,
                     const TpTensor* tensor) {
  if (Has(state, "early_wait")) return NULL;
  Device* device = Lock(state);
  return Unlock(device, Finish(device, tensor));
}

static TpError* CopyFromPeer(void* state, const TpContext* context,
                             const TpTensor* source, TpTensor* result) {
  if (!Has(state, "dense_peer")) return tp->error_new(TP_DECLINED, "no link");
  DLManagedTensorVersioned* managed = NULL;
  TpError* error = tp->to_dlpack(context, source, NULL, &managed);
  if (error != NULL) return error;
  error = CopyToDevice(state, context, managed->dl_tensor.data, result);
  managed->deleter(managed);
  return error;
}

static TpError* ImportDlpack(void* state, const TpContext* context,
                             DLManagedTensorVersioned* managed,
                             TpTensor* result) {
  Buffer* buffer = malloc(sizeof *buffer);
  *buffer = (Buffer){
      .data = managed->dl_tensor.data, .references = 1, .managed = managed};
  if (buffer->data != NULL && !Has(state, "ignored_byte_offset")) {
    buffer->data += managed->dl_tensor.byte_offset;
  }
  if (Has(state, "early_deleter") && buffer->data != NULL) {
    managed->deleter(managed);
  }
  result->payload = buffer;
  return NULL;
}

static TpError* ExportDlpack(void* state, const TpContext* context,
                             const TpTensor* tensor, intptr_t stream,
                             DLTensor* result) {
  char* data = ((Buffer*)tensor->payload)->data;
  result->data = data != NULL ? data + tensor->offset : NULL;
  return Wait(state, context, tensor);
}

static TpError* Memory(void* state, TpMemory* memory) {
  Device* device = Lock(state);
  memory->in_use = device->in_use;
  return Unlock(device, NULL);
}

static void Close(void* state) {
  Flush(state);
  free(state);
}

static TpError* Open(TpDevice* opened) {
  static const DLDataType kDtypes[] = {
      {kDLFloat, 32, 1}, {kDLInt, 64, 1}, {kDLBool, 8, 1}};
  static int openings = 0;
  Device* device = malloc(sizeof *device);
  *device = (Device){.fault = opened->options[0] ? opened->options[0] : "",
                     .mutex = PTHREAD_MUTEX_INITIALIZER};
  if (Has(device, "opens_once") && openings++ > 0) {
    free(device);
    return tp->error_new(TP_UNAVAILABLE, "the device is busy");
  }
  if (Has(device, "exit_crash")) atexit(abort);
  if (Has(device, "unknown_flag")) opened->flags |= 1U << 31;
  opening_thread = pthread_self();
  opening_process = getpid();
  opened->state = device;
  opened->dtypes = kDtypes;
  opened->num_dtypes = sizeof kDtypes / sizeof *kDtypes;
  opened->dl_device = (DLDevice){kDLCPU, 0};
  return NULL;
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static const char* const kOptions[] = {"fault", NULL};
  static const TpHooks kHooks = {.struct_size = sizeof(TpHooks),
                                 .copy_to_device = CopyToDevice,
                                 .copy_from_device = CopyFromDevice,
                                 .deallocate = Deallocate,
                                 .summarize = Summarize,
                                 .find_kernel = FindKernel,
                                 .wait = Wait,
                                 .copy_from_peer = CopyFromPeer,
                                 .import_dlpack = ImportDlpack,
                                 .export_dlpack = ExportDlpack,
                                 .memory = Memory,
                                 .close = Close};
  static const TpPlugin kPlugin = {
      .struct_size = sizeof(TpPlugin),
      .abi_version = TP_ABI_VERSION,
      .kind = "faulty",
      .hooks = &kHooks,
      .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_STRIDED | TP_DEVICE_FORK_SAFE,
      .options = kOptions,
      .open = Open};
  tp = runtime;
  *plugin = &kPlugin;
  return NULL;
}
