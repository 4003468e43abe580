#include "core/tensor/tensor.h"

#include <algorithm>
#include <cstring>
#include <new>

namespace tensorplug {
namespace {

template <typename T>
T& MakeOnce(std::atomic<T*>& place) {
  T* known = place.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto made = std::make_unique<T>();
  if (!place.compare_exchange_strong(known, made.get())) return *known;
  return *made.release();
}

// Gives the number in `place`. If that is 0, it first stores a unique one.
uint64_t NumberOnce(std::atomic<uint64_t>& place) {
  static std::atomic<uint64_t> next = 1;
  uint64_t known = place.load(std::memory_order_relaxed);
  if (known != 0) return known;
  const uint64_t fresh = next++;
  return place.compare_exchange_strong(known, fresh) ? fresh : known;
}

}  // namespace

TensorRef Tensor::Allocate(size_t trailing_words) {
  void* memory = operator new(sizeof(Tensor) +
                              trailing_words * sizeof(int64_t));
  return TensorRef::Adopt(new (memory) Tensor);
}

TensorRef Tensor::Allocate(Device& device, DLDataType dtype, Ints shape,
                           Ints strides) {
  TensorRef tensor = Allocate(2 * shape.size());
  tensor->device = &device;
  tensor->dtype = dtype;
  tensor->rank = static_cast<int32_t>(shape.size());
  tensor->shape = tensor->trailing();
  tensor->strides = tensor->trailing() + shape.size();
  for (size_t i = 0; i < shape.size(); ++i) tensor->shape[i] = shape[i];
  tensor->SetStrides(strides);
  return tensor;
}

TensorRef Tensor::Slot(Device& device, DLDataType dtype, Ints shape) {
  TensorRef tensor = Allocate(device, dtype, shape, {});
  device.Retain();
  tensor->holds_device_ = true;
  return tensor;
}

TensorRef Tensor::Scalar(DLDataType dtype, const void* value) {
  TensorRef tensor = Allocate(2);
  tensor->dtype = dtype;
  tensor->payload = tensor->trailing();
  tensor->strides = tensor->shape = tensor->trailing();
  std::memcpy(tensor->payload, value, ItemSize(dtype));
  return tensor;
}

TensorRef Tensor::View(Ints shape, Ints strides, int64_t shift) {
  TensorRef view = Allocate(home(), dtype, shape, strides);
  view->payload = payload;
  view->offset = offset + shift * ItemSize(dtype);
  view->varies = varies;
  view->ShareWith(*this);
  if (broadcast != Broadcast::kNone) view->broadcast = Broadcast::kViewOfIt;
  return view;
}

TensorRef Tensor::Alias(uint32_t added) {
  TensorRef alias = View(dims(), steps());
  alias->flags |= added;
  return alias;
}

TensorRef Tensor::Original() {
  Tensor* original = owner().original_;
  if (original == nullptr) return TensorRef(this);
  TensorRef view = original->View(dims(), steps(), offset / ItemSize(dtype));
  view->flags = flags;
  return view;
}

uint64_t Tensor::id() const { return NumberOnce(id_); }

void Tensor::SetOrigin(std::unique_ptr<ViewOrigin> origin) {
  delete std::exchange(origin_, origin.release());
}

Tensor& Tensor::storage() {
  Tensor& own = owner();
  return own.original_ != nullptr ? own.original_->storage() : own;
}

void Tensor::CountWrite() {
  Tensor& memory = storage();
  ++memory.version_;
  memory.stamp_.store(0, std::memory_order_relaxed);
}

void Tensor::AddReader(const std::shared_ptr<Reader>& reader) {
  MakeOnce(storage().readers_).Add(reader);
}

bool Tensor::IsExposed() const {
  const Tensor& memory = From(this)->storage();
  return (memory.foreign_ || memory.exports_ > 0) && !memory.constant_;
}

void Tensor::CountExport(bool begins) {
  Tensor& memory = storage();
  memory.exports_ += begins ? 1 : -1;
  memory.stamp_.store(0, std::memory_order_relaxed);
}

uint64_t Tensor::stamp() {
  return IsExposed() ? 0 : NumberOnce(storage().stamp_);
}

Indirection& Tensor::indirection() { return MakeOnce(indirection_); }

bool Tensor::IsDense() const {
  int64_t expected = 1;
  for (int32_t i = rank - 1; i >= 0; --i) {
    if (shape[i] > 1 && strides[i] != expected) return Contains(dims(), 0);
    expected *= std::max<int64_t>(shape[i], 1);
  }
  return true;
}

bool Tensor::IsPrivate() const {
  const auto alone = [](const Tensor& tensor) {
    return tensor.refs_.load(std::memory_order_acquire) == 1 &&
           !tensor.foreign_;
  };
  return alone(*this) && (owner_ == nullptr || alone(*owner_));
}

bool Tensor::CanDonate() const {
  if (!IsPrivate() || flags != 0 || offset != 0 || !IsDense()) return false;
  const Overlap* overlap = From(this)->owner().overlap_;
  return overlap == nullptr || (overlap->payloads == 1 && !overlap->foreign);
}

void Tensor::SetStrides(Ints steps) {
  int64_t* own = trailing() + rank;
  if (!steps.empty()) {
    // For so few dimensions, a loop is faster than the memmove of std::copy.
    for (int32_t i = 0; i < rank; ++i) own[i] = steps[i];
    return;
  }
  int64_t stride = 1;
  for (int32_t i = rank - 1; i >= 0; --i) {
    own[i] = stride;
    stride *= std::max<int64_t>(shape[i], 1);
  }
}

void Tensor::ShareWith(Tensor& source) {
  owner_ = &source.owner();
  owner_->Retain();
  flags = source.flags;
}

void Tensor::MayBePartOf(Tensor& source) {
  if (owner_ != nullptr) return;  // It is known to share all of it.
  Tensor& memory = source.owner();
  Overlap* overlap = memory.overlap_;
  if (overlap == nullptr) {
    auto first = std::make_unique<Overlap>();
    first->foreign = memory.foreign_;
    if (memory.overlap_.compare_exchange_strong(overlap, first.get())) {
      overlap = first.release();
    }
  }
  ++overlap->payloads;
  overlap_ = overlap;
}

void Tensor::Destroy() {
  if (is_scalar() || owner_ != nullptr || payload == nullptr) {
    Free();
    return;
  }
  run = [](DeferredTask* task) {
    task->run = [](DeferredTask* self) {
      auto* tensor = static_cast<Tensor*>(self);
      tensor->home().Deallocate(tensor->payload);
      tensor->Free();
    };
    static_cast<Tensor*>(task)->home().WhenFree(task);
  };
  // Foreign memory has a deleter, which must run under no lock of ours.
  if (foreign_) {
    RunUnlocked(this);
  } else {
    run(this);
  }
}

void Tensor::Free() {
  // In this order, the device is released last.
  const auto held_device =
      Ref<Device>::Adopt(holds_device_ ? &home() : nullptr);
  const auto held_owner = TensorRef::Adopt(owner_);
  Overlap* overlap = overlap_.load(std::memory_order_relaxed);
  if (overlap != nullptr && --overlap->payloads == 0) delete overlap;
  std::unique_ptr<ViewOrigin> origin(origin_);
  attachment_.reset();
  delete readers_.load(std::memory_order_relaxed);
  delete indirection_.load(std::memory_order_relaxed);
  operator delete(this);
  // A loop, since a chain of views may be longer than the stack is deep.
  while (origin != nullptr && origin->parent->refs_.load() == 1) {
    origin.reset(std::exchange(origin->parent->origin_, nullptr));
  }
}

std::vector<const TpTensor*> Borrow(std::span<const TensorRef> tensors) {
  std::vector<const TpTensor*> borrowed(tensors.size());
  std::ranges::transform(tensors, borrowed.begin(), &TensorRef::get);
  return borrowed;
}

Status TracedError() {
  return Fail(TP_FAILED_PRECONDITION,
              "the tensor is traced, so it has no value to read and exists "
              "only inside the function that is being traced; return it from "
              "that function, or pass it to host_call");
}

Status CheckFilled(Tensor& slot, DLDataType dtype, Ints shape,
                   const char* hook) {
  const auto refuse = [&](std::string_view fault) {
    return PluginFault(slot.home(), hook, fault);
  };
  if (slot.dtype != dtype || slot.dims().size() != shape.size() ||
      slot.offset != 0) {
    return refuse("changed the dtype, rank or offset of its result");
  }
  bool resolved = false;
  bool empty = false;
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t dim = slot.shape[i];
    const bool open = shape[i] == TP_UNKNOWN_DIM;
    const int64_t least = open && slot.home().composite() ? TP_UNKNOWN_DIM : 0;
    if (open ? dim < least : dim != shape[i]) {
      return refuse(fmt::format("gave shape {} for {}", TupleText(slot.dims()),
                                ShapeText(shape)));
    }
    resolved |= open;
    empty |= dim == 0;
  }
  if (slot.payload == nullptr && !empty) return refuse("set no payload");
  if (resolved) {
    TP_RETURN_IF_ERROR(CheckSize(slot.dims(), dtype));
    slot.SetStrides();
  }
  return OkStatus();
}

}  // namespace tensorplug
