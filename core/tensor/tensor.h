#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/base/attrs.h"
#include "core/base/ref.h"
#include "core/base/shape.h"
#include "core/device/device.h"
#include "core/tensor/readers.h"

namespace tensorplug {

class Tensor;
using TensorRef = Ref<Tensor>;
using Tensors = std::vector<TensorRef>;
using Args = std::span<const TpTensor* const>;  // Borrowed.

struct Indirection;
struct ViewOrigin;

// A tensor, with its shape and strides in the same allocation.
//
// Exactly one tensor owns each payload, and has the device deallocate it after
// its own last reference is gone. Any other tensor over that payload, such as a
// view, holds a reference to the owner. A hook makes a tensor by filling a
// slot, which is a tensor that has a type but no payload yet.
//
// An indirect tensor has no payload. It is a root, which refers to the tensor
// that has its elements now, or a view with strides as if the root were dense.
// core/execute/indirect.h reads and writes both.
class Tensor : public TpTensor, private DeferredTask {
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
  // A view of all of it, with `added` among its flags.
  TensorRef Alias(uint32_t added = 0);

  void Retain() { refs_.fetch_add(1, std::memory_order_relaxed); }
  void Release() {
    if (refs_.load(std::memory_order_acquire) == 1 ||
        refs_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      Destroy();
    }
  }

  bool is_scalar() const { return device == nullptr; }
  bool traced() const { return (flags & TP_TENSOR_TRACED) != 0; }
  bool indirect() const { return (flags & TP_TENSOR_INDIRECT) != 0; }
  // Whether its views share its elements, rather than copy them.
  bool has_views() const {
    return indirect() || (!is_scalar() && home().strided());
  }
  Device& home() const { return *Device::From(device); }
  Ints dims() const { return ShapeOf(*this); }
  Ints steps() const { return {strides, static_cast<size_t>(rank)}; }
  bool IsDense() const;
  bool HasOneReference() const { return refs_ == 1; }
  // Whether this one reference is the only way to its memory.
  bool IsPrivate() const;
  // Whether it is private, dense and writable, so a device may overwrite it.
  bool CanDonate() const;

  // For a slot: copies `steps` in or, if that is empty, derives dense strides.
  void SetStrides(Ints steps = {});
  // For a slot that was given the payload of `source`.
  void ShareWith(Tensor& source);
  // For a slot that was filled by a view op of `source`. Its payload may be a
  // sub-buffer, so neither may be overwritten while the other lives.
  void MayBePartOf(Tensor& source);
  // For a slot whose payload holds another library's memory.
  void MarkForeign() { foreign_ = true; }
  bool is_foreign() { return owner().foreign_; }
  // For a slot that shares the memory of `original`, a tensor of another
  // device. The slot's payload keeps `original` alive.
  void SetOriginal(Tensor& original) { original_ = &original; }
  // If this tensor shares the memory of another device's tensor, gives the same
  // elements as a view of that tensor. Otherwise gives this tensor.
  TensorRef Original();

  // Names the tensor's value to recorders. Never 0, and never reused.
  uint64_t id() const;
  // For a recorded write, after which this tensor has the value of `other`.
  void TakeIdOf(const Tensor& other) {
    id_ = other.id();
    attachment_ = other.attachment_;
  }
  // As TakeIdOf, for a new root. It also takes over the count of writes.
  void TakePlaceOf(const Tensor& other) {
    TakeIdOf(other);
    version_ = other.version();
  }
  // Data that recorders keep alive for as long as any tensor has this id.
  std::shared_ptr<void>& attachment() { return attachment_; }
  // How to make this view again. It is null unless the view was made under a
  // recorder, or has no strides because a dimension is unknown.
  ViewOrigin* origin() const { return origin_; }
  void SetOrigin(std::unique_ptr<ViewOrigin> origin);

  // The tensor that owns this one's payload or, if it is indirect, that its
  // strides refer to.
  Tensor& owner() { return owner_ != nullptr ? *owner_ : *this; }
  // As owner(), but it also follows memory that is shared with another device,
  // to the tensor that had the memory first.
  Tensor& storage();

  // Every write to the storage calls BeforeWrite first and CountWrite
  // afterwards. BeforeWrite tells the readers that were added since the last
  // write.
  Status BeforeWrite(const Context& context, bool traced = false) {
    Readers* readers = storage().readers_.load(std::memory_order_acquire);
    return readers != nullptr ? readers->Notify(context, traced) : OkStatus();
  }
  void CountWrite();
  void AddReader(const std::shared_ptr<Reader>& reader);
  // How many writes to the storage have been counted.
  uint32_t version() const { return From(this)->storage().version_; }

  // Whether another library may write to the memory, unseen by the calls above.
  bool IsExposed() const;
  // Counts a writable export that begins or ends.
  void CountExport(bool begins);
  void PromiseConstant() { storage().constant_ = true; }
  // As TpRuntime.stamp, for a tensor that is not indirect.
  uint64_t stamp();

  // Of an indirect tensor. It is made on first use.
  Indirection& indirection();
  // A write of a value that differs between components makes every view of the
  // same root differ. This brings `varies` up to date.
  void SyncVaries() {
    if (indirect() && home().composite()) AddVaries(storage().varies);
  }

  // Threads may share the tensor, so `varies` is written only if it changes.
  void AddVaries(uint32_t levels) {
    if ((levels & ~varies) != 0) varies |= levels;
  }

  // Set on the result of `broadcast_to`, and on the views of that.
  enum class Broadcast : uint8_t { kNone, kItself, kViewOfIt };
  Broadcast broadcast = Broadcast::kNone;
  // Set on a tape's own tensor for a value that it saved.
  bool is_saved = false;

 private:
  // Counts the payloads that may lie in one block of a device's memory. The
  // device keeps that block alive, so their tensors need no references to each
  // other.
  struct Overlap {
    std::atomic<int64_t> payloads = 1;
    bool foreign = false;
  };

  static TensorRef Allocate(size_t trailing_words);
  static TensorRef Allocate(Device& device, DLDataType dtype, Ints shape,
                            Ints strides);
  Tensor() : TpTensor{.struct_size = sizeof(TpTensor)} {}
  int64_t* trailing() { return reinterpret_cast<int64_t*>(this + 1); }
  void Destroy();
  void Free();

  // Whether it has a reference to its device. A view has none: it holds its
  // owner, which keeps the device open.
  bool holds_device_ = false;
  bool foreign_ = false;
  std::atomic<bool> constant_ = false;
  std::atomic<int32_t> refs_ = 1;
  std::atomic<uint32_t> version_ = 0;
  std::atomic<int32_t> exports_ = 0;
  std::atomic<uint64_t> stamp_ = 0;  // 0 until it is asked for.
  std::atomic<Readers*> readers_ = nullptr;
  std::atomic<Indirection*> indirection_ = nullptr;
  mutable std::atomic<uint64_t> id_ = 0;
  std::shared_ptr<void> attachment_;
  ViewOrigin* origin_ = nullptr;
  Tensor* owner_ = nullptr;
  Tensor* original_ = nullptr;
  std::atomic<Overlap*> overlap_ = nullptr;
};

struct Indirection {
  WordLock lock;  // For the other fields.
  // Of a root: its elements, in any shape that keeps their order.
  TensorRef value;
  // Of a root: its copies on the CPU, which core/execute/mirror.cc keeps.
  std::shared_ptr<void> mirrors;
  std::atomic<bool> is_mirrored = false;
  // Of a view: the copy of its elements that was made last, if any.
  std::shared_ptr<Reader> copy;
};

// How to make a view again, once a write has changed its parent.
struct ViewOrigin {
  TensorRef parent;
  const TpOp* op;
  Attrs attrs;
  // When the view was last up to date.
  uint64_t parent_id;
  uint32_t version;
};

std::vector<const TpTensor*> Borrow(std::span<const TensorRef> tensors);

Status TracedError();
// Refuses a tensor that stands for a value in a trace.
inline Status CheckNotTraced(const TpTensor& tensor) {
  return (tensor.flags & TP_TENSOR_TRACED) == 0 ? OkStatus() : TracedError();
}

// Checks a slot that `hook` filled. `dtype` and `shape` are what the slot had.
Status CheckFilled(Tensor& slot, DLDataType dtype, Ints shape,
                   const char* hook);

}  // namespace tensorplug
