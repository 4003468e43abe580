// Reading indirect tensors.

#include "core/execute/indirect.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "core/device/registry.h"
#include "core/execute/convert.h"
#include "core/execute/execute.h"
#include "core/execute/mirror.h"
#include "core/execute/transfer.h"
#include "core/execute/window.h"
#include "core/ops/expr.h"

namespace tensorplug {
namespace {

// A view's elements, until the next write to its root.
class ViewCopy final : public Reader {
 public:
  ViewCopy(TensorRef elements, uint32_t version)
      : elements_(std::move(elements)), version_(version) {}

  TensorRef Get(uint32_t version) {
    const std::lock_guard guard(lock_);
    return version == version_ ? elements_ : TensorRef();
  }

  // The copy may share the root's memory, and keep it from being overwritten.
  Status BeforeWrite(const Context& /*context*/, bool /*traced*/) override {
    TensorRef dropped;
    const std::lock_guard guard(lock_);
    std::swap(dropped, elements_);
    return OkStatus();
  }

 private:
  WordLock lock_;
  TensorRef elements_;
  const uint32_t version_;
};

TensorRef CachedCopy(Tensor& view) {
  Indirection& state = view.indirection();
  std::unique_lock guard(state.lock);
  const auto copy = std::static_pointer_cast<ViewCopy>(state.copy);
  guard.unlock();
  return copy != nullptr ? copy->Get(view.version()) : TensorRef();
}

// `version` is the view's from before `elements` were read.
void CacheCopy(Tensor& view, const TensorRef& elements, uint32_t version) {
  if (ValueBehind(view)->IsExposed()) return;
  std::shared_ptr<Reader> copy = std::make_shared<ViewCopy>(elements, version);
  view.AddReader(copy);
  Indirection& state = view.indirection();
  const std::lock_guard guard(state.lock);
  std::swap(state.copy, copy);
}

bool IsRoot(Tensor& tensor) { return &tensor == &tensor.storage(); }

// Whether it is a view that has no strides, but only its origin.
bool IsLinked(Tensor& tensor) {
  return &tensor == &tensor.owner() && !IsRoot(tensor);
}

// Makes the root refer to `shaped`, which is `old` in another shape. It does
// nothing if a write has replaced `old` meanwhile.
void KeepReshapedValue(Tensor& root, const TensorRef& old,
                       const TensorRef& shaped) {
  Indirection& state = root.indirection();
  const std::lock_guard guard(state.lock);
  if (state.value.get() == old.get()) state.value = shaped;
}

StatusOr<TensorRef> ResolveRoot(const Context& context, Tensor& root) {
  TensorRef value = ValueBehind(root);
  if (!IsKnown(root.dims()) || std::ranges::equal(value->dims(), root.dims()))
      [[likely]] {
    return value;
  }
  // A write left it in another shape.
  TensorRef shaped = value;
  TP_RETURN_IF_ERROR(Reshape(context, shaped, root.dims()));
  KeepReshapedValue(root, value, shaped);
  return shaped;
}

StatusOr<TensorRef> ResolveLinked(const Context& context, Tensor& view) {
  std::vector<Tensor*> stale;
  Tensor* ancestor = &view;
  TensorRef value;
  while (IsLinked(*ancestor) && !(value = CachedCopy(*ancestor))) {
    stale.push_back(std::exchange(ancestor, ancestor->origin()->parent.get()));
  }
  const uint32_t version = view.version();
  if (!value) {
    TP_ASSIGN_OR_RETURN(value, Resolve(context, *ancestor));
  }
  for (; !stale.empty(); stale.pop_back()) {
    const ViewOrigin& origin = *stale.back()->origin();
    Call again(Op::From(origin.op), nullptr, {}, origin.attrs.get());
    again.inputs = {value.get()};
    TP_RETURN_IF_ERROR(BindAndExecute(context, again));
    value = std::move(again.results[0].tensor);
    CacheCopy(*stale.back(), value, version);
  }
  return value;
}

// The elements that the view's strides index. They may have any shape.
StatusOr<TensorRef> BaseOf(const Context& context, Tensor& view) {
  return IsRoot(view.owner()) ? ValueBehind(view)
                              : Resolve(context, view.owner());
}

// Whether the call will run on the CPU in any case, where views cost nothing.
bool FallsBackWithViews(const Context& context, const Call& call) {
  const auto needs_copying = [](const TpTensor* input) {
    return input != nullptr && NeedsCopying(*Tensor::From(input));
  };
  if (call.op->def.internal ||
      std::ranges::none_of(call.inputs, needs_copying)) {
    return false;
  }
  Call trial(call);
  ReplaceInputsWithSlots(trial);
  return !StaysOnDevice(context, trial);
}

Status ResolveSome(const Context& context, Call& call, bool views_too) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] == nullptr || !call.input(i).indirect() ||
        (!views_too && NeedsCopying(call.input(i)))) {
      continue;
    }
    TP_ASSIGN_OR_RETURN(call.converted.emplace_back(),
                        Resolve(context, call.input(i)));
    call.inputs[i] = call.converted.back().get();
    if (i < 64) call.donated &= ~(uint64_t{1} << i);
  }
  return OkStatus();
}

// For a view op on a tensor with an unknown dimension. It runs at once, since
// only the components can check it and tell the shape of its result.
Status MakeLinkedView(const Context& context, Call& call) {
  // WriteBack can undo the ops that have a derivative, and `select`.
  if (!call.op->def.derivative.exists() && !Is<"select">(call)) {
    return Decompose(context, call, BindAndExecute);
  }
  TP_RETURN_IF_ERROR(CatchUp(context, call.input(0)));
  const uint32_t version = call.input(0).version();
  Call resolved(call);
  TP_RETURN_IF_ERROR(ResolveInputs(context, resolved));
  TP_RETURN_IF_ERROR(Execute(context, resolved));
  const TensorRef& elements = resolved.results[0].tensor;
  TensorRef view = Type::Of(*elements).Slot();
  LinkToInput(call, *view);
  if (!view->indirect()) return call.SetResult(elements);
  CacheCopy(*view, elements, version);
  return call.SetResult(std::move(view));
}

// Whether a reshape of the tensor can be a view. A view without strides
// qualifies if it was made only by reshapes and by slices of the first axis.
bool KeepsOrder(Tensor& tensor) {
  for (Tensor* view = &tensor; IsLinked(*view);) {
    const ViewOrigin& origin = *view->origin();
    const Ints dims = view->dims();
    const Ints whole = origin.parent->dims();
    const bool cuts_rows =
        (Is<"slice">(origin) || Is<"select">(origin)) && !whole.empty() &&
        std::ranges::equal(dims.last(whole.size() - 1), whole.subspan(1));
    if (!cuts_rows && (origin.op->traits & TP_TRAIT_RESHAPES) == 0) {
      return false;
    }
    view = origin.parent.get();
  }
  return true;
}

}  // namespace

TensorRef MakeIndirect(Tensor& value) {
  TensorRef root = Tensor::Slot(value.home(), value.dtype, value.dims());
  root->varies = value.varies;
  root->flags = TP_TENSOR_INDIRECT | (value.flags & ~TP_TENSOR_COPY_ON_WRITE);
  root->indirection().value = TensorRef(&value);
  return root;
}

TensorRef ValueBehind(Tensor& tensor) {
  if (!tensor.indirect()) return TensorRef(&tensor);
  Indirection& state = tensor.storage().indirection();
  const std::lock_guard guard(state.lock);
  return state.value;
}

TensorRef PlainValueOf(Tensor& tensor) {
  if (tensor.indirect() && (!IsRoot(tensor) || IsMirrored(tensor))) return {};
  TensorRef value = ValueBehind(tensor);
  const bool fits =
      value->varies == tensor.varies && !value->IsExposed() &&
      std::ranges::equal(value->dims(), tensor.dims(), std::equal_to());
  return fits ? std::move(value) : TensorRef();
}

bool CoversOwner(Tensor& view) {
  return &view == &view.owner() ||
         (view.IsDense() &&
          tp_num_elements(&view) == tp_num_elements(&view.owner()));
}

bool NeedsCopying(Tensor& tensor) {
  return tensor.indirect() && &tensor != &tensor.owner() &&
         !tensor.home().strided() && !tensor.home().composite() &&
         !(tensor.home().flat() && CoversOwner(tensor)) && !CachedCopy(tensor);
}

StatusOr<TensorRef> Resolve(const Context& context, Tensor& tensor) {
  if (!tensor.indirect()) return TensorRef(&tensor);
  TP_RETURN_IF_ERROR(CheckNotTraced(tensor));
  TP_RETURN_IF_ERROR(CatchUp(context, tensor));
  if (IsRoot(tensor)) return ResolveRoot(context, tensor);
  if (IsLinked(tensor)) return ResolveLinked(context, tensor);
  if (!IsKnown(tensor.dims())) return Resolve(context, tensor.owner());
  if (TensorRef copy = CachedCopy(tensor)) return copy;

  const uint32_t version = tensor.version();
  TP_ASSIGN_OR_RETURN(const TensorRef base, BaseOf(context, tensor));
  if (base->home().strided() && base->IsDense()) {
    TensorRef view = base->View(tensor.dims(), tensor.steps(),
                                tensor.offset / ItemSize(tensor.dtype));
    view->flags |= tensor.flags & ~TP_TENSOR_INDIRECT;
    return view;
  }
  TP_ASSIGN_OR_RETURN(TensorRef elements,
                      Extract(context, *base, Layout::Of(tensor)));
  // A reshape of a temporary need not keep the elements twice.
  Tensor& owner = tensor.owner();
  if (IsRoot(owner) && owner.HasOneReference() && CoversOwner(tensor) &&
      !base->IsExposed()) {
    KeepReshapedValue(owner, base, elements);
  }
  CacheCopy(tensor, elements, version);
  return elements;
}

Status ResolveInputs(const Context& context, Call& call) {
  return ResolveSome(context, call, /*views_too=*/true);
}

StatusOr<TensorRef> OnHost(const Context& context, Tensor& tensor) {
  if (tensor.is_scalar()) return TensorRef(&tensor);
  if (NeedsCopying(tensor)) {
    TP_RETURN_IF_ERROR(CheckNotTraced(tensor));
    TP_RETURN_IF_ERROR(CatchUp(context, tensor));
    TP_ASSIGN_OR_RETURN(const TensorRef base, BaseOf(context, tensor));
    return ExtractToHost(context, *base, Layout::Of(tensor));
  }
  TP_ASSIGN_OR_RETURN(const TensorRef value, Resolve(context, tensor));
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  return Transfer(context, *value, *cpu);
}

StatusOr<TensorRef> ResolveToShare(const Context& context, Tensor& tensor) {
  if (!tensor.indirect() || tensor.home().strided()) {
    return Resolve(context, tensor);
  }
  if (!IsRoot(tensor)) {
    TP_ASSIGN_OR_RETURN(const TensorRef copy, Resolve(context, tensor));
    return copy->Alias(TP_TENSOR_COPY_ON_WRITE);
  }
  TP_RETURN_IF_ERROR(tensor.BeforeWrite(context));
  TP_RETURN_IF_ERROR(Resolve(context, tensor).status());
  Indirection& state = tensor.indirection();
  const std::lock_guard guard(state.lock);
  // A value with flags is exported read-only, so others may share it.
  if (!state.value->CanDonate() && !state.value->IsExposed() &&
      state.value->flags == 0) {
    // A signal's handler that read the tensor would wait for this lock.
    Context uninterrupted(&context);
    uninterrupted.interrupted = nullptr;
    TP_ASSIGN_OR_RETURN(state.value, Duplicate(uninterrupted, *state.value));
  }
  return state.value;
}

bool IsSharedWritable(Tensor& tensor) {
  if ((tensor.flags & ~TP_TENSOR_INDIRECT) != 0) return false;
  if (!tensor.indirect()) return true;
  return ValueBehind(tensor)->flags == 0 &&
         (tensor.home().strided() || IsRoot(tensor));
}

void LinkToInput(const Call& call, Tensor& result) {
  Tensor& parent = call.input(0);
  if (Is<"reshape">(call)) {
    const TpAttr& copy = call.attrs[1];
    if (copy.kind == TP_BOOL ? copy.i != 0 : !KeepsOrder(parent)) return;
  }
  result.flags |= parent.flags;
  if (Is<"broadcast_to">(call)) {
    result.flags |= TP_TENSOR_COPY_ON_WRITE;
    result.broadcast = Tensor::Broadcast::kItself;
  } else if (parent.broadcast != Tensor::Broadcast::kNone) {
    result.broadcast = Tensor::Broadcast::kViewOfIt;
  }
  result.SetOrigin(std::make_unique<ViewOrigin>(
      ViewOrigin{TensorRef(&parent), call.op, Attrs(call.attrs), parent.id(),
                 parent.version()}));
  result.SetOriginal(parent.storage());
}

Status ExecuteIndirect(const Context& context, Call& call) {
  const OpDef& def = call.op->def;
  if (Is<"transfer">(call)) return ExecuteInternal(context, call);
  if (def.view != nullptr && call.inputs[0]->device == call.device) {
    if (!IsKnown(call.input(0).dims())) return MakeLinkedView(context, call);
    StatusOr<TensorRef> view = def.view(call);
    if (!IsDeclined(view.status())) return call.SetResult(std::move(view));
  }
  if (FallsBackWithViews(context, call)) {
    TP_RETURN_IF_ERROR(ResolveSome(context, call, /*views_too=*/false));
    return FallBack(context, call);
  }
  TP_RETURN_IF_ERROR(ResolveInputs(context, call));
  TP_RETURN_IF_ERROR(Execute(context, call));
  // Where tensors never change, `+x` may be x itself. Another library could
  // then write to both.
  for (Result& result : call.results) {
    if (def.copy_on_write || !result.tensor->IsExposed()) continue;
    TP_ASSIGN_OR_RETURN(result.tensor, Duplicate(context, *result.tensor));
  }
  return OkStatus();
}

}  // namespace tensorplug
