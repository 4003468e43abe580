// An OpenCL device: strided tensors in cl_mem buffers, on an in-order queue.
//
// In DLPack, `data` is a cl_mem and a stream is a cl_command_queue. Both belong
// to the device's own context, which a peer can ask either of them for.

#include <cstdint>
#include <memory>
#include <tensorplug/plugin.hpp>
#include <vector>

#include "kernels.h"
#include "queue.h"

namespace opencl {
namespace {

// The devices of all platforms, in the order of their ordinals.
std::vector<cl_device_id> Devices() {
  cl_uint count = 0;
  if (clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0) {
    throw tp::Error(TP_UNAVAILABLE,
                    "there is no OpenCL driver; install one, such as PoCL");
  }
  std::vector<cl_platform_id> platforms(count);
  Check(clGetPlatformIDs(count, platforms.data(), nullptr), "list platforms");
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : platforms) {
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) !=
        CL_SUCCESS) {
      continue;
    }
    devices.resize(devices.size() + count);
    Check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count,
                         devices.data() + devices.size() - count, nullptr),
          "list devices");
  }
  return devices;
}

class Device {
 public:
  explicit Device(TpDevice& device)
      : queue_(Devices().at(device.ordinal)), kernels_(queue_) {
    device.dl_device = {kDLOpenCL, device.ordinal};
    device.stream = reinterpret_cast<intptr_t>(queue_.get());
  }

  void CopyToDevice(const TpContext*, const void* host, TpTensor* result) {
    queue_.Allocate(*result, host);
  }

  void CopyFromDevice(const TpContext* context, const TpTensor* tensor,
                      void* host) {
    queue_.Read(context, *tensor, host);
  }

  void Deallocate(void* payload) {
    queue_.Free(std::unique_ptr<Buffer>(static_cast<Buffer*>(payload)));
  }

  TpKernel FindKernel(const TpOp* op, DLDataType operands, DLDataType result,
                      void** kernel_state) {
    return kernels_.Find(op->name, operands, result, kernel_state);
  }

  void Wait(const TpContext*, const TpTensor* tensor) { queue_.Wait(tensor); }

  void ImportDlpack(const TpContext*, DLManagedTensorVersioned* managed,
                    TpTensor* result) {
    queue_.Import(*result, ImportedTensor(managed));
  }

  void ExportDlpack(const TpContext*, const TpTensor* tensor, intptr_t stream,
                    DLTensor* result) {
    const Buffer* buffer = BufferOf(*tensor);
    if (buffer == nullptr) return;
    result->data = buffer->memory.get();
    result->byte_offset = buffer->origin + tensor->offset;
    // The consumer may write, so it also waits for the work that only reads.
    cl_event used = buffer->used.get();
    if (stream == -1 || used == nullptr) return;
    if (stream == 0) {
      // OpenCL has no default queue to order the work on.
      Check(clWaitForEvents(1, &used), "compute the tensor");
    } else {
      auto* consumer = reinterpret_cast<cl_command_queue>(stream);
      Check(clEnqueueBarrierWithWaitList(consumer, 1, &used, nullptr),
            "make the consumer's queue wait");
    }
  }

  void Memory(TpMemory* memory) {
    memory->in_use = queue_.bytes_in_use();
    memory->limit = Query<cl_long>(clGetDeviceInfo, queue_.device(),
                                   CL_DEVICE_GLOBAL_MEM_SIZE);
  }

 private:
  Queue queue_;
  Kernels kernels_;
};

TpError* CountDevices(int32_t* count) {
  return tp::Guard([&] { *count = static_cast<int32_t>(Devices().size()); });
}

}  // namespace
}  // namespace opencl

// Not thread-safe, as a cl_kernel holds its arguments: the runtime then runs
// the hooks one at a time.
TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  return tp::Entry<opencl::Device>(runtime, plugin,
                                   {.kind = "opencl",
                                    .flags = TP_DEVICE_STRIDED,
                                    .count_devices = opencl::CountDevices});
}
