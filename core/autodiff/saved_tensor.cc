#include "core/autodiff/saved_tensor.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "core/execute/indirect.h"
#include "core/execute/mirror.h"
#include "core/execute/transfer.h"
#include "core/record/recorders.h"

namespace tensorplug {
namespace {

// `elements` as the value that recorders know by the id of `original`.
TensorRef InPlaceOf(const Tensor& original, TensorRef elements) {
  elements->TakeIdOf(original);
  elements->is_saved = true;
  return elements;
}

// Both are on a host device, and `copy` is dense.
StatusOr<bool> HasSameBytes(const Context& context, const Tensor& tensor,
                            const Tensor& copy) {
  if (tensor.device != copy.device || tensor.dtype != copy.dtype ||
      !tensor.IsDense() || !std::ranges::equal(tensor.dims(), copy.dims())) {
    return false;
  }
  TP_ASSIGN_OR_RETURN(const char* ours, HostAddress(context, tensor));
  TP_ASSIGN_OR_RETURN(const char* theirs, HostAddress(context, copy));
  return std::memcmp(ours, theirs, tp_num_bytes(&copy)) == 0;
}

}  // namespace

TensorRef SavedTensor::Get() {
  const std::lock_guard guard(lock_);
  return tensor_;
}

Status SavedTensor::BeforeWrite(const Context& context, bool traced) {
  // Reading the tensor may itself write to it, from a mirror, and so come back
  // here. The first copy to be finished is then the right one.
  const TensorRef tensor = Get();
  if (is_copy_) return OkStatus();
  TensorRef copy;
  if (traced || tensor->traced()) {
    copy = Type::Of(*tensor).Slot(TP_TENSOR_TRACED);
  } else {
    TP_ASSIGN_OR_RETURN(copy, Resolve(context, *tensor));
    // Holding a root's own tensor keeps it from being overwritten. The parts of
    // a view on a composite device would do that too, for little.
    const bool is_view = tensor.get() != &tensor->storage();
    if (copy->home().strided() || copy->IsExposed() ||
        (is_view && copy->home().has_parts())) {
      TP_ASSIGN_OR_RETURN(copy, Duplicate(context, *copy));
    } else {
      copy = copy->Alias();
    }
  }
  const std::lock_guard guard(lock_);
  if (!is_copy_) tensor_ = InPlaceOf(*tensor, std::move(copy));
  is_copy_ = true;
  return OkStatus();
}

StatusOr<std::shared_ptr<SavedTensor>> Saver::Save(const Context& context,
                                                   Tensor& tensor) {
  TensorRef kept(&tensor);
  if (!tensor.is_scalar() && !tensor.traced() &&
      (context.recording == nullptr || !Recorders(context).tracer())) {
    if ((ValueBehind(tensor)->IsExposed() || IsMirrored(tensor)) &&
        tp_num_elements(&tensor) != 0) {
      TP_ASSIGN_OR_RETURN(const TensorRef copy,
                          CopyExposed(Context(&context), tensor));
      return std::make_shared<SavedTensor>(InPlaceOf(tensor, copy->Alias()));
    }
    // Other tensors may share that memory without sharing the root.
    if (tensor.indirect() && tensor.home().strided()) {
      TP_ASSIGN_OR_RETURN(kept, Resolve(Context(&context), tensor));
      kept = InPlaceOf(tensor, kept->Alias());
    }
  }
  auto saved = std::make_shared<SavedTensor>(kept);
  if (kept->has_views()) kept->AddReader(saved);
  return saved;
}

StatusOr<TensorRef> Saver::CopyExposed(const Context& context, Tensor& given) {
  TP_ASSIGN_OR_RETURN(TensorRef tensor, Resolve(context, given));
  if (!tensor->home().is_host()) {
    return tensor->IsExposed() ? Duplicate(context, *tensor) : tensor;
  }
  TP_ASSIGN_OR_RETURN(const char* address, HostAddress(context, *tensor));
  if (!tensor->IsDense()) {
    TP_ASSIGN_OR_RETURN(tensor, Duplicate(context, *tensor));
  }
  TensorRef& last = copies_[address];
  if (last) {
    TP_ASSIGN_OR_RETURN(const bool same, HasSameBytes(context, *tensor, *last));
    if (same) return last;
  }
  if (!tensor->IsExposed()) return last = std::move(tensor);
  TP_ASSIGN_OR_RETURN(last, Duplicate(context, *tensor));
  return last;
}

}  // namespace tensorplug
