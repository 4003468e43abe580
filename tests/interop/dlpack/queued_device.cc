// An asynchronous device with streams, which exchanges memory through DLPack.
// Its options `type` and `id` say which DLDevice it reports. With the
// option `all`, it has a kernel for every op.

#include "tests/interop/dlpack/queued_device.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorplug/plugin.hpp"

namespace {

struct Stream {
  std::deque<std::function<void()>> pending;
  size_t submitted = 0;
};

// Tasks may wait for other streams, and foreign deleters may come back here.
auto& mutex = *new std::recursive_mutex;
auto& streams = *new std::map<intptr_t, Stream>;

void Submit(intptr_t id, std::function<void()> task) {
  const std::lock_guard lock(mutex);
  streams[id].pending.push_back(std::move(task));
  ++streams[id].submitted;
}

// Runs the first `count` tasks that the stream was ever given.
void RunUntil(intptr_t id, size_t count) {
  Stream& stream = streams[id];
  while (stream.submitted - stream.pending.size() < count) {
    const std::function<void()> task = std::move(stream.pending.front());
    stream.pending.pop_front();
    task();
  }
}

struct Block {
  std::vector<char> own;
  DLManagedTensorVersioned* foreign = nullptr;
  char* data = nullptr;
};

char* DataOf(const TpTensor* tensor) {
  return static_cast<Block*>(tensor->payload)->data;
}

char* Allocate(TpTensor* slot) {
  auto* block = new Block{.own = std::vector<char>(tp_num_bytes(slot) + 1)};
  block->data = block->own.data();
  slot->payload = block;
  return block->data;
}

class Queued {
 public:
  explicit Queued(TpDevice& device) : has_all_(device.options[2] != nullptr) {
    if (const char* type = device.options[0]) {
      device.dl_device.device_type = static_cast<DLDeviceType>(std::stoi(type));
    }
    if (const char* id = device.options[1]) {
      device.dl_device.device_id = std::stoi(id);
    }
    device.stream = kQueuedDeviceStream;
  }
  ~Queued() { queued_finish(kQueuedDeviceStream); }

  void CopyToDevice(const TpContext* /*context*/, const void* host,
                    TpTensor* result) {
    const char* bytes = static_cast<const char*>(host);
    Submit(kQueuedDeviceStream,
           [staged = std::vector(bytes, bytes + tp_num_bytes(result)),
            to = Allocate(result)] { std::ranges::copy(staged, to); });
  }

  void CopyFromDevice(const TpContext* /*context*/, const TpTensor* tensor,
                      void* host) {
    queued_finish(kQueuedDeviceStream);
    std::copy_n(DataOf(tensor), tp_num_bytes(tensor), static_cast<char*>(host));
  }

  void Deallocate(void* payload) {
    Submit(kQueuedDeviceStream, [block = static_cast<Block*>(payload)] {
      if (block->foreign != nullptr) block->foreign->deleter(block->foreign);
      delete block;
    });
  }

  TpKernel FindKernel(const TpOp* op, DLDataType operands,
                      DLDataType /*result*/, void** /*state*/) {
    if (std::string_view(op->name) == "negative" &&
        operands == tp::kDtypeOf<int32_t>) {
      return tp::Hook<&Queued::Negative>;
    }
    if (has_all_) return tp::Hook<&Queued::ComputeOnCpu>;
    return nullptr;
  }

  void Wait(const TpContext* /*context*/, const TpTensor* /*tensor*/) {
    queued_finish(kQueuedDeviceStream);
  }

  bool ImportDlpack(const TpContext* /*context*/,
                    DLManagedTensorVersioned* managed, TpTensor* result) {
    const DLTensor& tensor = managed->dl_tensor;
    if (tensor.device.device_type != result->device->dl_device.device_type) {
      managed->deleter(managed);
      return false;
    }
    result->payload =
        new Block{.foreign = managed,
                  .data = static_cast<char*>(tensor.data) + tensor.byte_offset};
    return true;
  }

  void ExportDlpack(const TpContext* /*context*/, const TpTensor* tensor,
                    intptr_t stream, DLTensor* result) {
    if (stream != -1) queued_wait(stream, kQueuedDeviceStream);
    result->data = DataOf(tensor);
    result->byte_offset = 0;
  }

 private:
  void Negative(const TpContext* /*context*/, const TpCall* call) {
    const TpTensor* input = call->inputs[0];
    Submit(kQueuedDeviceStream,
           [from = reinterpret_cast<const int32_t*>(DataOf(input)),
            to = reinterpret_cast<int32_t*>(Allocate(call->results[0])),
            count = tp_num_elements(input)] {
             std::transform(from, from + count, to, std::negate());
           });
  }

  void ComputeOnCpu(const TpContext* context, const TpCall* call) {
    const tp::Device cpu("cpu");
    std::vector<tp::Tensor> copies;
    std::vector<const TpTensor*> inputs;
    for (size_t i = 0; i < call->num_inputs; ++i) {
      inputs.push_back(
          copies.emplace_back(tp::Tensor(call->inputs[i]).To(cpu)).get());
    }
    std::vector<tp::Tensor> results(1);
    TpCall inner = *call;
    inner.device = cpu.get();
    inner.inputs = inputs.data();
    inner.results = tp::Out(results);
    inner.donated = 0;
    tp::Check(tp::api->run(context, &inner));
    TpTensor* slot = call->results[0];
    tp::Check(tp::api->to_host(context, results[0].get(), Allocate(slot),
                               tp_num_bytes(slot)));
  }

  const bool has_all_;
};

}  // namespace

void queued_copy(intptr_t stream, void* to, const void* from, size_t size) {
  Submit(stream, [=] { std::memcpy(to, from, size); });
}

void queued_wait(intptr_t stream, intptr_t other) {
  const std::lock_guard lock(mutex);
  Submit(stream,
         [other, count = streams[other].submitted] { RunUntil(other, count); });
}

void queued_finish(intptr_t stream) {
  const std::lock_guard lock(mutex);
  RunUntil(stream, streams[stream].submitted);
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static constexpr const char* kOptions[] = {"type", "id", "all", nullptr};
  return tp::Entry<Queued>(runtime, plugin,
                           {.kind = QUEUED_KIND,
                            .flags = TP_DEVICE_THREAD_SAFE,
                            .options = kOptions});
}
