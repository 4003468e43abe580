#include "queue.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace opencl {
namespace {

// Fixed, because some drivers compile a kernel anew for each group size.
constexpr size_t kGroupSize = 64;

int64_t ItemSize(const TpTensor& tensor) { return tensor.dtype.bits / 8; }

bool IsDense(const TpTensor& tensor) {
  int64_t stride = 1;
  for (int32_t axis = tensor.rank; axis-- > 0; stride *= tensor.shape[axis]) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
  }
  return true;
}

// Joins the axes that walk memory as one, which saves the kernel divisions.
// Leaves at least one axis, and returns the number of points.
int64_t Coalesce(std::vector<Axis>& axes) {
  std::vector<Axis> joined = {{.length = 1, .strides = {}}};
  int64_t count = 1;
  for (const Axis& axis : axes) {
    if (axis.length == 1) continue;
    count *= axis.length;
    Axis& last = joined.back();
    const auto continues = [&](int64_t outer, int64_t inner) {
      return outer == inner * axis.length;
    };
    if (last.length == 1 ||
        std::ranges::equal(last.strides, axis.strides, continues)) {
      last = {last.length * axis.length, axis.strides};
    } else {
      joined.push_back(axis);
    }
  }
  axes = std::move(joined);
  return count;
}

template <typename... Args>
void SetArguments(cl_kernel kernel, const Args&... args) {
  cl_uint index = 0;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): handles are pointers.
  (Check(clSetKernelArg(kernel, index++, sizeof args, &args), "bind a kernel"),
   ...);
}

bool IsOver(cl_event event) {
  cl_int status = CL_COMPLETE;  // Failures are negative.
  clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status,
                 &status, nullptr);
  return status <= CL_COMPLETE;
}

}  // namespace

Queue::Queue(cl_device_id device)
    : device_(device),
      context_(Make<clCreateContext, clReleaseContext>(
          "create a context", nullptr, 1, &device, nullptr, nullptr)),
      queue_(Make<clCreateCommandQueue, clReleaseCommandQueue>(
          "create a queue", context_.get(), device, 0)) {}

// Unlike a queued write, this is done with `host` at once.
Handle<cl_mem> Queue::NewMemory(size_t size, const void* host) {
  return Make<clCreateBuffer, clReleaseMemObject>(
      "allocate a buffer", context_.get(),
      CL_MEM_READ_WRITE | (host != nullptr ? CL_MEM_COPY_HOST_PTR : 0), size,
      const_cast<void*>(host));
}

void Queue::Allocate(TpTensor& slot, const void* host) {
  const size_t size = tp_num_bytes(&slot);
  if (size == 0) return;
  auto buffer = std::make_unique<Buffer>();
  buffer->memory = NewMemory(size, host);
  buffer->owned = static_cast<int64_t>(size);
  bytes_in_use_ += buffer->owned;
  slot.payload = buffer.release();
}

void Queue::Import(TpTensor& slot, ImportedTensor imported) {
  if (tp_num_elements(&slot) == 0) return;
  auto* memory = static_cast<cl_mem>(imported->dl_tensor.data);
  const auto origin = static_cast<int64_t>(imported->dl_tensor.byte_offset);
  const auto require = [](bool condition, const char* otherwise) {
    if (!condition) throw tp::Error(TP_INVALID_ARGUMENT, otherwise);
  };
  require(Query<cl_context>(clGetMemObjectInfo, memory, CL_MEM_CONTEXT) ==
              context_.get(),
          "the buffer belongs to another OpenCL context; allocate it in the "
          "context of this device's stream");
  require(origin % ItemSize(slot) == 0,
          "byte_offset is not a whole number of elements");
  int64_t begin = origin;
  int64_t end = origin + ItemSize(slot);
  for (int32_t axis = 0; axis < slot.rank; ++axis) {
    const int64_t span = (slot.shape[axis] - 1) * slot.strides[axis];
    (span < 0 ? begin : end) += span * ItemSize(slot);
  }
  const auto size = Query<size_t>(clGetMemObjectInfo, memory, CL_MEM_SIZE);
  require(begin >= 0 && std::cmp_less_equal(end, size),
          "the tensor reaches outside its buffer");

  // The producer has ordered its work before this point of the queue.
  cl_event ready = nullptr;
  Check(clEnqueueMarkerWithWaitList(get(), 0, nullptr, &ready), "queue work");
  const Handle<cl_event> event(ready, clReleaseEvent);
  Check(clFlush(get()), "submit work");
  Check(clRetainMemObject(memory), "retain a buffer");
  slot.payload = new Buffer{.imported = std::move(imported),
                            .memory = {memory, clReleaseMemObject},
                            .origin = origin,
                            .written = event,
                            .used = event};
}

void Queue::Free(std::unique_ptr<Buffer> buffer) {
  bytes_in_use_ -= buffer->owned;
  // OpenCL would keep the buffer alive, but its lender may reuse the bytes.
  if (buffer->imported != nullptr) retired_.push_back(std::move(buffer));
  ReleaseFinishedImports();
}

// Polled, since a deleter may block and an OpenCL callback must not.
void Queue::ReleaseFinishedImports() {
  retired_.remove_if(
      [](const auto& buffer) { return IsOver(buffer->used.get()); });
}

void Queue::Launch(Program& program, Loop loop) {
  const cl_long count = Coalesce(loop.outer);
  const cl_long length = Coalesce(loop.inner);
  if (count == 0) return;

  std::array<Buffer*, kTensors> buffers{};
  std::array<cl_mem, kTensors> memory{};
  cl_long4 origin{};
  // The queue keeps the order; these pass a failure on to what depends on it.
  std::vector<cl_event> after;
  for (size_t i = 0; i < kTensors; ++i) {
    const TpTensor* tensor = loop.tensors[i];
    if (tensor == nullptr || tensor->payload == nullptr) continue;
    const Buffer* buffer = buffers[i] = BufferOf(*tensor);
    memory[i] = buffer->memory.get();
    origin.s[i] = (buffer->origin + tensor->offset) / ItemSize(*tensor);
    if (buffer->written != nullptr) after.push_back(buffer->written.get());
  }

  std::vector<Axis> axes = loop.outer;
  axes.insert(axes.end(), loop.inner.begin(), loop.inner.end());
  const auto layout = NewMemory(axes.size() * sizeof(Axis), axes.data());
  const bool first = !program.built();
  cl_kernel kernel = program.Kernel(context_.get(), device_);
  SetArguments(kernel, memory[0], memory[1], memory[2], memory[3], origin,
               layout.get(), static_cast<cl_int>(loop.outer.size()),
               static_cast<cl_int>(loop.inner.size()), count, length);
  const size_t items = (count + kGroupSize - 1) / kGroupSize * kGroupSize;
  cl_event done = nullptr;
  Check(clEnqueueNDRangeKernel(get(), kernel, 1, nullptr, &items, &kGroupSize,
                               after.size(),
                               after.empty() ? nullptr : after.data(), &done),
        "queue a kernel");
  const Handle<cl_event> event(done, clReleaseEvent);
  for (Buffer* buffer : buffers) {
    if (buffer != nullptr) buffer->used = event;
  }
  BufferOf(*loop.tensors[0])->written = event;
  Check(clFlush(get()), "submit work");
  finish_at_exit_.Launched(first);
}

void Queue::Read(const TpContext* context, const TpTensor& tensor, void* host) {
  if (tp_num_elements(&tensor) == 0) return;
  tp::Tensor dense(&tensor);
  if (!IsDense(tensor)) dense = tp::Op("copy")({dense}, {}, {}, context);
  Wait(dense.get());
  const Buffer& buffer = *BufferOf(*dense.get());
  Check(clEnqueueReadBuffer(get(), buffer.memory.get(), CL_TRUE,
                            buffer.origin + dense->offset,
                            tp_num_bytes(&tensor), host, 0, nullptr, nullptr),
        "read a buffer");
}

void Queue::Wait(const TpTensor* tensor) {
  if (tensor == nullptr) {
    Check(clFinish(get()), "finish the queue");
  } else if (const Buffer* buffer = BufferOf(*tensor)) {
    if (cl_event event = buffer->written.get()) {
      Check(clWaitForEvents(1, &event), "compute the tensor");
    }
  }
  ReleaseFinishedImports();
}

}  // namespace opencl
