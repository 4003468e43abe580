#include "plugins/tpu/client/cuda_streams.h"

namespace tp::tpu {
namespace {

// The driver acts on the thread's current context, which is the caller's to
// keep. This replaces it for a scope.
class CurrentContext {
 public:
  CurrentContext(const CudaDriver& driver, void* context) : driver_(driver) {
    driver.Check(driver.context_push(context));
  }
  ~CurrentContext() {
    void* popped = nullptr;
    driver_.context_pop(&popped);
  }

 private:
  const CudaDriver& driver_;
};

}  // namespace

CudaStreams::CudaStreams(const Library& library,
                         const pjrt::Stream_Extension& extension,
                         pjrt::Device* device, int gpu)
    : library_(library), extension_(extension) {
  pjrt::Get_Stream_For_External_Ready_Events_Args args = {sizeof args, device};
  library.Check(extension.get_stream(&args));
  for_imports_ = args.stream;

  int handle = 0;
  driver_.Check(driver_.device_get(&handle, gpu));
  driver_.Check(driver_.primary_context_retain(&context_, handle));
  const CurrentContext current(driver_, context_);
  constexpr unsigned kWithoutTiming = 2;
  driver_.Check(driver_.event_create(&event_, kWithoutTiming));
}

void CudaStreams::FollowDefault() {
  const std::lock_guard lock(mutex_);
  const CurrentContext current(driver_, context_);
  driver_.Check(driver_.event_record(event_, kDefault));
  driver_.Check(driver_.stream_wait_event(for_imports_, event_, 0));
}

void CudaStreams::FollowAll() {
  const std::lock_guard lock(mutex_);
  const CurrentContext current(driver_, context_);
  driver_.Check(driver_.context_record_event(context_, event_));
  driver_.Check(driver_.stream_wait_event(for_imports_, event_, 0));
}

void CudaStreams::MakeWait(intptr_t stream, pjrt::Buffer* buffer) const {
  pjrt::Wait_Until_Buffer_Ready_On_Stream_Args args = {sizeof args, stream,
                                                       buffer};
  library_.Check(extension_.wait_stream(&args));
}

}  // namespace tp::tpu
