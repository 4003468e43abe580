// NVIDIA's driver for the made-up GPU. A link named libcuda.so.1 makes the
// double serve as both libraries.
//
// DOUBLE_GPUS  how many there are; 2 by default

#include <atomic>
#include <cstdlib>
#include <string>

#include "tests/plugins/tpu/double/streams.h"

namespace tp::pjrt {
namespace {

constexpr int kNoDevice = 100, kInvalidContext = 201, kCapturing = 900;

thread_local int contexts_pushed = 0;
std::atomic<bool> is_capturing = false;

int Gpus() {
  const char* count = std::getenv("DOUBLE_GPUS");
  return count != nullptr ? std::stoi(count) : 2;
}

// As the driver does, refuses to act on a thread with no current context.
int InContext(const std::function<void()>& act) {
  if (contexts_pushed == 0) return kInvalidContext;
  const std::lock_guard lock(GlobalLock());
  act();
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned) { return Gpus() > 0 ? 0 : kNoDevice; }
int cuGetErrorString(int result, const char** text) {
  *text = result == kNoDevice ? "no CUDA-capable device is detected" : nullptr;
  return 0;
}
int cuDeviceGetCount(int* count) { return *count = Gpus(), 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDevicePrimaryCtxRetain(void**, int) { return 0; }
int cuCtxPushCurrent_v2(void*) { return ++contexts_pushed, 0; }
int cuCtxPopCurrent_v2(void**) { return --contexts_pushed, 0; }

// An event is the signals that it recorded last.
int cuEventCreate(Signals** event, unsigned) {
  return InContext([&] { *event = new Signals; });
}
int cuEventRecord(Signals* event, intptr_t stream) {
  return InContext([&] { *event = {Enqueue(stream)}; });
}
int cuCtxRecordEvent(void*, Signals* event) {
  if (is_capturing) return kCapturing;
  return InContext([&] { *event = EndsOfAllStreams(); });
}
int cuStreamWaitEvent(intptr_t stream, Signals* event, unsigned) {
  return InContext([&] { Enqueue(stream, *event); });
}

// For tests: whether some stream is capturing a graph.
void DoubleCapture(bool capturing) { is_capturing = capturing; }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace tp::pjrt
