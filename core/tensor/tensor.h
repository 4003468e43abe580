#ifndef TENSORPLUG_CORE_TENSOR_TENSOR_H_
#define TENSORPLUG_CORE_TENSOR_TENSOR_H_

#include <atomic>
#include <cstdint>

#include "core/base/ref.h"
#include "core/base/shape.h"
#include "core/device/device.h"

namespace tensorplug {

class Tensor;
using TensorRef = Ref<Tensor>;

// A tensor, with its shape and strides in the same allocation. It either owns
// its payload or holds a reference to the tensor that does.
class Tensor : public TpTensor, private Chore {
 public:
  // A dense tensor with no payload yet. The shape has passed CheckSize.
  static TensorRef Slot(Device& device, DLDataType dtype, Ints shape);
  // A host scalar: no device, and a payload that points at a copy of `value`.
  static TensorRef Scalar(DLDataType dtype, const void* value);
  static Tensor* From(const TpTensor* tensor) {
    return static_cast<Tensor*>(const_cast<TpTensor*>(tensor));
  }

  // Another tensor over the same payload, with the same flags. `strides` is
  // empty for a dense one, and `shift` is in elements.
  TensorRef View(Ints shape, Ints strides = {}, int64_t shift = 0);

  void Retain() { refs_.fetch_add(1, std::memory_order_relaxed); }
  void Release() {
    if (refs_.load(std::memory_order_acquire) == 1 ||
        refs_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      Destroy();
    }
  }

  bool is_scalar() const { return device == nullptr; }
  Device& home() const { return *Device::From(device); }
  Ints dims() const { return ShapeOf(*this); }
  Ints steps() const { return {strides, static_cast<size_t>(rank)}; }
  bool IsDense() const;
  // Whether its memory can be overwritten without anyone else noticing.
  bool CanDonate() const;

  // For a slot: copies `steps` in or, if that is empty, derives dense strides.
  void SetStrides(Ints steps = {});
  // For a slot that was given the payload of `source`.
  void ShareWith(Tensor& source);
  // For a slot whose payload holds another library's memory.
  void MarkForeign() { foreign_ = true; }
  // For a slot whose payload wraps `original`, and so keeps it alive.
  void SetOriginal(Tensor& original) { original_ = &original; }
  // The same elements on the device that this one shares them with, or else
  // this tensor.
  TensorRef Original();

 private:
  static TensorRef Allocate(size_t trailing_words);
  Tensor() : TpTensor{.struct_size = sizeof(TpTensor)} {}
  int64_t* trailing() { return reinterpret_cast<int64_t*>(this + 1); }
  void Destroy();
  void Free();

  std::atomic<int32_t> refs_ = 1;
  bool foreign_ = false;
  Tensor* owner_ = nullptr;
  Tensor* original_ = nullptr;
};

// Checks a slot that `hook` filled. `shape` and `dtype` are what the slot had.
Status CheckFilled(Tensor& slot, DLDataType dtype, Ints shape,
                   const char* hook);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_TENSOR_TENSOR_H_
